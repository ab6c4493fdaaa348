"""The machine code of `kernels.mma`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from numba import types

from darknet_cli.backends.compilation.extending import F32, I32, Site, primitive
from darknet_cli.backends.cuda.compiler.ptx import Immediate, ptx, register_list
from darknet_cli.backends.cuda.compiler.threads import shared_memory
from darknet_cli.backends.cuda.kernels import mma


def _shared_address(site: Site, position: int) -> Any:
    return site.builder.add(site.builder.ptrtoint(shared_memory(site.builder), I32), site.cast(position, types.int32))


def _registers(site: Site, position: int, count: int) -> list[Any]:
    """The registers from `pointer[index]` on, where the pointer is at this position and the index follows it."""
    builder = site.builder
    first = builder.gep(site.values[position], [site.integer(position + 1)])
    return [builder.gep(first, [I32(number)]) for number in range(count)]


def _update(site: Site, text: str, places: list[Any], *operands: Any) -> None:
    before = [site.builder.load(place) for place in places]
    after = ptx(site.builder, text, [F32] * len(places), *before, *operands, tied=len(places))
    for value, place in zip(after, places, strict=True):
        site.builder.store(value, place)


@primitive(mma.cp_async, types.void)
def _cp_async(site: Site) -> None:
    builder = site.builder
    source = builder.gep(site.values[1], [site.integer(2)])
    used, size = (builder.shl(site.cast(position, types.int32), I32(1)) for position in (3, 4))
    # Only whole 16 bytes can bypass the first-level cache.
    with builder.if_else(builder.icmp_signed("<", size, I32(16))) as branches:
        for branch, level in zip(branches, ("ca", "cg"), strict=True):
            with branch:
                text = f"cp.async.{level}.shared.global [$0], [$1], $2, $3;"
                ptx(builder, text, [], _shared_address(site, 0), source, Immediate(size), used)


def _words_by_width(site: Site, position: int) -> Iterator[int]:
    """Emit a branch for a copy of two words and one for four. The width is a constant, so only one remains."""
    narrow = site.builder.icmp_signed("<", site.cast(position, types.int32), I32(8))
    with site.builder.if_else(narrow) as branches:
        for branch, words in zip(branches, (2, 4), strict=True):
            with branch:
                yield words


@primitive(mma.load_global, types.void)
def _load_global(site: Site) -> None:
    builder = site.builder
    source, count = builder.gep(site.values[2], [site.integer(3)]), site.cast(4, types.int32)
    for size in _words_by_width(site, 5):
        load = f"ld.global.v{size}.b32 {register_list(0, size)}, [${2 * size}];"
        text = f"{{ .reg .pred p; setp.gt.s32 p, ${2 * size + 1}, 0; @p {load} }}"
        words = ptx(builder, text, [I32] * size, *[I32(0)] * size, source, count, tied=size)
        for word, place in zip(words, _registers(site, 0, size), strict=True):
            builder.store(builder.bitcast(word, F32), place)


@primitive(mma.store_shared, types.void)
def _store_shared(site: Site) -> None:
    builder, count = site.builder, site.cast(3, types.int32)
    for size in _words_by_width(site, 4):
        words = []
        for number, place in enumerate(_registers(site, 1, size)):
            has_low, has_high = (builder.icmp_signed(">", count, I32(2 * number + half)) for half in (0, 1))
            mask = builder.select(has_high, I32(-1), builder.select(has_low, I32(0xFFFF), I32(0)))
            words.append(builder.and_(builder.bitcast(builder.load(place), I32), mask))
        ptx(builder, f"st.shared.v{size}.b32 [$0], {register_list(1, size)};", [], _shared_address(site, 0), *words)


@primitive(mma.cp_async_wait, types.void)
def _cp_async_wait(site: Site) -> None:
    ptx(site.builder, "cp.async.wait_group $0;", [], Immediate(site.cast(0, types.int32)))


@primitive(mma.wgmma_wait, types.void)
def _wgmma_wait(site: Site) -> None:
    ptx(site.builder, "wgmma.wait_group.sync.aligned $0;", [], Immediate(site.cast(0, types.int32)))


for _reference, _text in {
    mma.cp_async_commit: "cp.async.commit_group;",
    mma.fence_proxy_async: "fence.proxy.async.shared::cta;",
    mma.wgmma_fence: "wgmma.fence.sync.aligned;",
    mma.wgmma_commit: "wgmma.commit_group.sync.aligned;",
}.items():
    primitive(_reference, types.void)(lambda site, text=_text: ptx(site.builder, text))  # type: ignore[misc]


@primitive(mma.ldmatrix, types.void)
def _ldmatrix(site: Site) -> None:
    builder = site.builder
    with builder.if_else(site.cast(3, types.boolean)) as branches:
        for branch, mode in zip(branches, (".trans", ""), strict=True):
            with branch:
                text = f"ldmatrix.sync.aligned.m8n8.x4{mode}.shared.b16 {register_list(0, 4)}, [$4];"
                words = ptx(builder, text, [I32] * 4, _shared_address(site, 2))
                for word, place in zip(words, _registers(site, 0, 4), strict=True):
                    builder.store(builder.bitcast(word, F32), place)


def _mma_sync(depth: int, site: Site) -> None:
    builder, kind, acc = site.builder, site.types[6].dtype, register_list(0, 4)
    a, b = _registers(site, 2, depth // 4), _registers(site, 4, depth // 8)
    words = [builder.bitcast(builder.load(place), I32) for place in a + b]
    name = f"mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32"
    operands = f"{register_list(8, len(a))}, {register_list(8 + len(a), len(b))}"
    _update(site, f"{name} {acc}, {operands}, {acc};", _registers(site, 0, 4), *words)


primitive(mma.mma_sync, types.void)(partial(_mma_sync, 16))
primitive(mma.mma_sync_k8, types.void)(partial(_mma_sync, 8))


@primitive(mma.shared_address, types.int32)
def _absolute_address(site: Site) -> Any:
    return _shared_address(site, 0)


@primitive(mma.wgmma, types.void)
def _wgmma(site: Site) -> None:
    shape, kind = site.types[4].value, site.types[5].dtype
    count, flag = shape.columns // 2, int(shape.transposed)
    name = f"wgmma.mma_async.sync.aligned.m64n{shape.columns}k16.f32.{kind}.{kind}"
    text = f"{name} {register_list(0, count)}, ${2 * count}, ${2 * count + 1}, 1, 1, 1, {flag}, {flag};"
    _update(site, text, _registers(site, 0, count), site.integer(2), site.integer(3))
