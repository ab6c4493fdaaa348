"""The micro-kernel's register tile, and the choice of its shape."""

from dataclasses import dataclass, replace

from darknet_cli.backends.cpu.gemm.formats import FLOAT32, GemmFormat
from darknet_cli.backends.cpu.isa import InstructionSet
from darknet_cli.kernels.lang.integers import ceil_div

LOADS_PER_FMA = 0.25  # What a load costs, as a fraction of a multiply-add that it could delay.
POOL_WINDOW = 4  # Pixels in the window of a fused 2×2 max-pool.
MAX_RECOMPUTED = 0.1  # The fraction of rows that an overlapping last tile may compute a second time.
SHORT_MR = 4


@dataclass(frozen=True)
class GemmTile:
    """The mr × nr block of C that the micro-kernel accumulates in registers."""

    mr: int
    vectors: int  # nr, in vectors.
    lanes: int
    format: GemmFormat = FLOAT32
    fused_pool: bool = False  # A fused max-pool: the output is the maximum of each `POOL_WINDOW` consecutive rows.

    @property
    def nr(self) -> int:
        return self.vectors * self.lanes

    @property
    def rows_per_output(self) -> int:
        return POOL_WINDOW if self.fused_pool else 1

    @property
    def outputs(self) -> int:
        return self.mr // self.rows_per_output


def tile_cost(tile: GemmTile, n: int) -> float:
    """Vector multiply-adds for each row of A and step along k, counting empty lanes and a narrow tile's extra loads."""
    return ceil_div(n, tile.nr) * tile.vectors * (1 + LOADS_PER_FMA * (1 / tile.mr + 1 / tile.vectors))


def best_tile(n: int, instructions: InstructionSet, format: GemmFormat = FLOAT32, fused_pool: bool = False) -> GemmTile:
    """The cheapest tile for a C of n columns."""
    tiles = [
        GemmTile(mr, vectors, instructions.lanes, format, fused_pool)
        for mr, vectors in instructions.tile_shapes(format)
    ]
    return min((tile for tile in tiles if tile.mr % tile.rows_per_output == 0), key=lambda tile: tile_cost(tile, n))


def fit_tile(tile: GemmTile, outputs: int) -> GemmTile:
    """A smaller mr, if the outputs do not fill one tile or the last tile would overlap too many of them."""
    little_overlap = -outputs % tile.outputs < MAX_RECOMPUTED * outputs
    if outputs >= tile.outputs and (little_overlap or outputs % SHORT_MR or tile.vectors < 3):
        return tile
    return replace(tile, mr=SHORT_MR if tile.fused_pool or outputs >= SHORT_MR else 1)
