/* The consumer of ring.cuh for uint8 by int8, with the epilogue of rescaling.cuh.
 *
 * The weights' columns are shuffled within each PANEL, so that a thread's sums are of neighbouring columns and its loads
 * and stores are wide. */

#include "backends/cuda/tensor_cores/rescaling.cuh"
#include "backends/cuda/tensor_cores/ring.cuh"
#include "fusion/scalars.cuh"

template <class C> struct bz_hopper_bytes : bz_ring<C> {
    BZ_USE_RING;
    static constexpr int COLUMNS = C::COLUMNS / (C::SPLIT ? C::SPLIT : 1); /* that this block finishes */
    static constexpr int PANELS = COLUMNS / C::PANEL, RUN = C::PANEL / 4, WORDS = RUN / 4, ROWS = 2 * C::BLOCKS;
    struct __attribute__((aligned(RUN))) codes {
        bz_u32 words[WORDS];
    };
    int rows[ROWS], row_offsets[ROWS];
    codes residual[ROWS][PANELS];

    __device__ bz_rescaler<C> rescaler() const { return {p, p.rescaling}; }

    /* Starts the loads that the epilogue would otherwise wait for. */
    __device__ void begin(corner at, int column) {
        BZ_UNROLL for (int row = 0; row < ROWS; row++) {
            rows[row] = feed::row_of(p, at, warp_row(row / 2) + row % 2 * 8 + lane / 4);
            row_offsets[row] = rescaler().offset_of(rows[row]);
            BZ_UNROLL for (int panel = 0; C::RESIDUAL_IS_CODED && panel < PANELS; panel++)
                residual[row][panel] = rescaler().template coded_residual<codes>(rows[row], column + panel * C::PANEL);
        }
    }

    __device__ void finish(const sums &d, int first_column) const {
        BZ_UNROLL for (int panel = 0; panel < PANELS; panel++) {
            int start = first_column + panel * C::PANEL;
            codes results[ROWS];
            BZ_UNROLL for (int word = 0; word < WORDS; word++) {
                int column = start + 4 * word;
                auto numbers = rescaler().numbers_of(column);
                BZ_UNROLL for (int row = 0; row < ROWS; row++) {
                    const int *own = d[row / 2] + panel * C::PANEL / 2 + 8 * word + row % 2 * 2;
                    results[row].words[word] =
                        rescaler().finish({own[0], own[1], own[4], own[5]}, numbers, rows[row], row_offsets[row], column, residual[row][panel].words[word]);
                }
            }
            BZ_UNROLL for (int row = 0; C::HAS_OUTER && row < ROWS; row++)
                if (rows[row] < p.rows && start < p.columns)
                    *(codes *)((bz_u8 *)p.result + rows[row] * p.result_pitch + start) = results[row];
        }
    }

    __device__ void consume_tile(sums &d, int tile, int round) {
        int column = first_column(tile) + (C::SPLIT ? rank * COLUMNS : 0) + lane % 4 * RUN;
        begin(corner_of(tile), column);
        await_turn(round);
        ring::multiply(d, [](int) {});
        if constexpr (C::SPLIT > 1)
            ring::template exchange<COLUMNS / 8>(d[0]);
        finish(d, column);
    }

    __device__ void consume_one_tile() {
        sums d = {};
        await_previous();
        consume_tile(d, first_tile(), 0);
    }

    __device__ void consume_tiles() {
        sums d = {};
        for_each_tile([&](int tile, int round) { consume_tile(d, tile, round); });
    }
};
