/* What every generated kernel can use: the scalar functions, and the skeletons of a nest's kernels. fuser/nest.c prints
 * calls of these with a schedule's numbers, and fuser/body.c prints the nest's own instructions between them.
 *
 * A thread works on copies `u` of a vector with lanes `l`. Its position along axis K is `aK`, or `aK[u]`. The names
 * that a macro declares are seen by the macros after it. */
#include "fusion/scalars.cuh"

#define BZ_NEST_BEGIN(which_block) \
    INDEX_TYPES                    \
    const bz_index block = which_block, thread = threadIdx.x;

/* Positions. `rest` counts vectors, and each axis in turn takes its share of it, the fastest first. */

#define BZ_POSITION(a, vectors, width) \
    a = rest % vectors * width;        \
    rest /= vectors;
#define BZ_LAST_POSITION(a, width) a = rest * width;

/* Copy `u` is vector `first + u * step` of `count`, and `live[u]` tells whether that exists. One that does not repeats
 * the last. The positions follow as the last argument. */
#define BZ_PLACE_COPIES(copies, first, step, count, ends_evenly, ...) \
    int live[copies];                                                 \
    BZ_FOR(u, copies) {                                               \
        bz_index rest = first + u * step;                             \
        live[u] = ends_evenly || rest < count;                        \
        rest = live[u] ? rest : count - 1;                            \
        __VA_ARGS__                                                   \
    }

/* The points after the last whole vector go to the first block's threads, one each. */
#define BZ_PLACE_TAIL(lanes, size)              \
    const bz_index a0 = count * lanes + thread; \
    if (block != 0 || a0 >= size)               \
        return;

/* Transpositions. A block has one tile of two axes, in one of the `planes` that the other axes make. */

#define BZ_PLACE_TILE(vectors0, side0, vectors1, side1, threads_across, has_spare_blocks)       \
    const bz_index size0 = vectors0, tiles0 = (size0 + (side0 - 1)) / side0;                    \
    const bz_index size1 = vectors1, tiles1 = (size1 + (side1 - 1)) / side1;                    \
    if (has_spare_blocks && block >= planes * tiles0 * tiles1)                                  \
        return;                                                                                 \
    const bz_index corner0 = block % tiles0 * side0, corner1 = block / tiles0 % tiles1 * side1; \
    const bz_index across = thread % threads_across, down = thread / threads_across;            \
    bz_index rest = block / tiles0 / tiles1;

/* In registers: the lanes lie along the first axis, and the copies along the second. */
#define BZ_PLACE_IN_REGISTER_TILE(a_lanes, lanes, a_copies, copies, threads_down)             \
    const bz_index at0 = corner0 + across, at1 = threads_down > 1 ? corner1 + down : corner1; \
    const bz_index a_lanes = bz_clamp(at0, size0) * lanes;                                    \
    bz_index a_copies[copies];                                                                \
    BZ_FOR(u, copies) a_copies[u] = bz_clamp(at1, size1) * copies + u;
#define BZ_IN_REGISTER_TILE (at0 < size0 && at1 < size1)

/* Through shared memory: loads sweep the tile along its axis 1, and stores along its axis 0. The odd length of a row
 * keeps a column's elements in different banks. */
#define BZ_SHARED_TILE(Held, tile, side) BZ_SHARED Held tile[side][side + 1];
#define BZ_SWEEP_TILE(a_fast, fast, a_slow, slow, copies, threads_down)  \
    const bz_index a_fast = bz_clamp(corner##fast + across, size##fast); \
    bz_index a_slow[copies];                                             \
    BZ_FOR(u, copies) a_slow[u] = bz_clamp(corner##slow + down + u * threads_down, size##slow);
#define BZ_FILL_TILE(tile, copies, threads_down, value) BZ_FOR(u, copies) tile[down + u * threads_down][across] = value;
#define BZ_TRANSPOSED(tile, threads_down) tile[across][down + u * threads_down]
#define BZ_IN_SHARED_TILE(threads_down) (corner0 + across < size0 && corner1 + down + u * threads_down < size1)

/* Reductions, of `rows` rows of `length` vectors. `totals` has an entry for each lane. */

#define BZ_PLACE_ROW(threads_across, threads_down, stacks, has_spare_blocks, ends_evenly)           \
    if (has_spare_blocks && block * (threads_across * stacks) >= rows)                              \
        return;                                                                                     \
    const bz_index across = thread % threads_across, down = thread / threads_across % threads_down; \
    const bz_index stack = thread / (threads_across * threads_down);                                \
    const bz_index place = block * (threads_across * stacks) + stack * threads_across + across;     \
    const int row_is_live = ends_evenly || place < rows;                                            \
    const bz_index row = row_is_live ? place : rows - 1;                                            \
    bz_index rest = row;
#define BZ_LEADS_ROW (row_is_live && down == 0)

/* For a row that does not fit in registers. The blocks that share it take turns. */
#define BZ_FOR_ROW_PARTS(step, splits) \
    for (bz_index first = (bz_index)blockIdx.y * step; first < length; first += step * splits)

#define BZ_BEGIN_TOTALS(Held, totals, lanes, identity) \
    Held totals[lanes];                                \
    BZ_FOR(l, lanes) totals[l] = identity;
#define BZ_ACCUMULATE(totals, combine, copies, lanes, identity, value) \
    BZ_FOR(u, copies) BZ_FOR(l, lanes) totals[l] = combine(totals[l], (live[u] ? value : identity));

/* A row's totals are combined among a thread's lanes, within a warp, and then between warps. */
#define BZ_REDUCE_LANES(totals, combine, lanes)               \
    BZ_UNROLL for (int half = lanes / 2; half > 0; half /= 2) \
        BZ_FOR(l, lanes / 2) if (l < half) totals[l] = combine(totals[l], totals[l + half]);
#define BZ_REDUCE_WARP(totals, combine, lanes, shuffle, threads_across, threads) \
    BZ_UNROLL for (int mask = threads_across; mask < threads; mask *= 2)         \
        BZ_FOR(l, lanes) totals[l] = combine(totals[l], shuffle(totals[l], mask));
#define BZ_SHARE_WARP_TOTALS(Held, shared, totals, lanes, threads_across, warps_in_block) \
    BZ_SHARED Held shared[warps_in_block][threads_across][lanes];                         \
    if (thread % BZ_WAVE < threads_across)                                                \
        BZ_FOR(l, lanes) shared[thread / BZ_WAVE][across][l] = totals[l];
/* After a barrier. Every thread gets the result. */
#define BZ_REDUCE_BLOCK(totals, combine, lanes, shared, warps)     \
    BZ_FOR(l, lanes) totals[l] = shared[stack * warps][across][l]; \
    BZ_FOR(k, warps - 1) BZ_FOR(l, lanes) totals[l] = combine(totals[l], shared[stack * warps + 1 + k][across][l]);

/* A split reduction: each block leaves its totals in the workspace, and a second kernel combines them in order. */
#define BZ_PARTIALS(Held, partials, offset, lanes) Held *partials = (Held *)(workspace + offset) + row * lanes;
#define BZ_STORE_PARTIALS(partials, lanes, value) \
    if (BZ_LEADS_ROW)                             \
        BZ_FOR(l, lanes) partials[blockIdx.y * rows * lanes + l] = value;
#define BZ_FOR_SPLITS(splits, threads_down, ...)                                             \
    BZ_FOR(k, (splits + threads_down - 1) / threads_down) {                                  \
        const bz_index split = down + k * threads_down, at = bz_clamp(split, splits) * rows; \
        __VA_ARGS__                                                                          \
    }
/* The load has no condition, so that all of a thread's are in flight together. */
#define BZ_ADD_PARTIAL(Held, totals, combine, partials, splits, identity)      \
    {                                                                          \
        const Held partial = partials[at];                                     \
        totals[0] = combine(totals[0], (split < splits ? partial : identity)); \
    }

/* Accesses. A thread's part is `runs` runs `r` of `length` neighbouring elements `e`, which move in packets `k` of
 * `width` elements. An address, a guard or a value is an expression in `r` and `e`. */

#define BZ_FETCH(Packet, packets, runs, length, width, address)                   \
    Packet packets[runs][length / width];                                         \
    BZ_FOR(r, runs) {                                                             \
        const int e = 0;                                                          \
        BZ_FOR(k, length / width) packets[r][k] = ((const Packet *)(address))[k]; \
    }
#define BZ_FETCH_OR_ZERO(Packet, packets, runs, length, width, address, guard) \
    Packet packets[runs][length / width];                                      \
    BZ_FOR(r, runs) {                                                          \
        const int e = 0;                                                       \
        BZ_FOR(k, length / width) {                                            \
            const Packet none = {{0}};                                         \
            packets[r][k] = none;                                              \
            if (guard)                                                         \
                packets[r][k] = ((const Packet *)(address))[k];                \
        }                                                                      \
    }
#define BZ_UNPACK(variable, packets, runs, length, width, decode, take) \
    BZ_FOR(r, runs) BZ_FOR(e, length) variable = decode(take(packets[r][e / width], e % width));

/* Encode the array `x` into a packet of zeros: an element at a time, or with an `encode` that fills a word from two. */
#define BZ_PACK(encode, put, packet, x, count) BZ_FOR(j, count) put(packet, j, encode(x[j]));
#define BZ_PACK_PAIRS(encode, put, packet, x, count) BZ_FOR(j, count / 2) packet.w[j] = encode(x[2 * j], x[2 * j + 1]);

/* `pack` is one of those two. `condition` may use `u`, which is `copy` at the run's start. */
#define BZ_STORE(Packet, Held, runs, length, width, address, value, copy, condition, pack, encode, put) \
    BZ_FOR(r, runs) {                                                                                   \
        Held x[length];                                                                                 \
        BZ_FOR(e, length) x[e] = value;                                                                 \
        const int e = 0, u = copy;                                                                      \
        if (condition)                                                                                  \
            BZ_FOR(k, length / width) {                                                                 \
                Packet p = {{0}};                                                                       \
                pack(encode, put, p, (x + k * width), width)                                            \
                ((Packet *)(address))[k] = p;                                                           \
            }                                                                                           \
    }
