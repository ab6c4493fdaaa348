"""The machine code of `kernels.matrix_instructions`."""

from typing import Any

from numba import types

from darknet_cli.backends.compilation.extending import F32, I32, Site, primitive
from darknet_cli.backends.cuda.compiler.ptx import Immediate, ptx, register_list
from darknet_cli.backends.cuda.compiler.threads import shared_memory
from darknet_cli.backends.cuda.kernels import matrix_instructions as twins


def _shared_address(site: Site, position: int) -> Any:
    return site.builder.add(site.builder.ptrtoint(shared_memory(site.builder), I32), site.cast(position, types.int32))


def _places(site: Site, position: int, count: int) -> list[Any]:
    """The registers from `pointer[index]` on, where the pointer is at this position and the index follows it."""
    builder = site.builder
    first = builder.gep(site.values[position], [site.integer(position + 1)])
    return [builder.gep(first, [I32(number)]) for number in range(count)]


def _update(site: Site, text: str, places: list[Any], *operands: Any) -> None:
    before = [site.builder.load(place) for place in places]
    after = ptx(site.builder, text, [F32] * len(places), *before, *operands, tied=len(places))
    for value, place in zip(after, places, strict=True):
        site.builder.store(value, place)


@primitive(twins.copy_async, types.void)
def _copy_async(site: Site) -> None:
    builder = site.builder
    source = builder.gep(site.values[1], [site.integer(2)])
    used, size = (builder.shl(site.cast(position, types.int32), I32(1)) for position in (3, 4))
    # Only whole 16 bytes can bypass the first-level cache.
    with builder.if_else(builder.icmp_signed("<", size, I32(16))) as branches:
        for branch, level in zip(branches, ("ca", "cg"), strict=True):
            with branch:
                text = f"cp.async.{level}.shared.global [$0], [$1], $2, $3;"
                ptx(builder, text, [], _shared_address(site, 0), source, Immediate(size), used)


@primitive(twins.await_copies, types.void)
def _await_copies(site: Site) -> None:
    ptx(site.builder, "cp.async.wait_group $0;", [], Immediate(site.cast(0, types.int32)))


@primitive(twins.await_products, types.void)
def _await_products(site: Site) -> None:
    ptx(site.builder, "wgmma.wait_group.sync.aligned $0;", [], Immediate(site.cast(0, types.int32)))


for _twin, _text in {
    twins.commit_copies: "cp.async.commit_group;",
    twins.publish_copies: "fence.proxy.async.shared::cta;",
    twins.begin_products: "wgmma.fence.sync.aligned;",
    twins.commit_products: "wgmma.commit_group.sync.aligned;",
}.items():
    primitive(_twin, types.void)(lambda site, text=_text: ptx(site.builder, text))  # type: ignore[misc]


@primitive(twins.load_matrices, types.void)
def _load_matrices(site: Site) -> None:
    builder = site.builder
    with builder.if_else(site.cast(3, types.boolean)) as branches:
        for branch, mode in zip(branches, (".trans", ""), strict=True):
            with branch:
                text = f"ldmatrix.sync.aligned.m8n8.x4{mode}.shared.b16 {register_list(0, 4)}, [$4];"
                words = ptx(builder, text, [I32] * 4, _shared_address(site, 2))
                for word, place in zip(words, _places(site, 0, 4), strict=True):
                    builder.store(builder.bitcast(word, F32), place)


@primitive(twins.multiply_fragments, types.void)
def _multiply_fragments(site: Site) -> None:
    builder, kind, sums = site.builder, site.types[6].dtype, register_list(0, 4)
    words = [builder.bitcast(builder.load(place), I32) for place in _places(site, 2, 4) + _places(site, 4, 2)]
    name = f"mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32"
    _update(site, f"{name} {sums}, {register_list(8, 4)}, {register_list(12, 2)}, {sums};", _places(site, 0, 4), *words)


@primitive(twins.shared_address, types.int32)
def _absolute_address(site: Site) -> Any:
    return _shared_address(site, 0)


@primitive(twins.multiply_panels, types.void)
def _multiply_panels(site: Site) -> None:
    form, kind = site.types[4].value, site.types[5].dtype
    count, flag = form.columns // 2, int(form.transposed)
    name = f"wgmma.mma_async.sync.aligned.m64n{form.columns}k16.f32.{kind}.{kind}"
    text = f"{name} {register_list(0, count)}, ${2 * count}, ${2 * count + 1}, 1, 1, 1, {flag}, {flag};"
    _update(site, text, _places(site, 0, count), site.integer(2), site.integer(3))
