/* Joining the sums of warps that share results and have each done a part of the depth (split-K). Each thread has COUNT
 * sums. A team has WARPS warps; the C::TEAMS teams of a block, and C::SPLIT blocks along y, share the depth. */

#include "backends/cuda/tensor_cores/warp.cuh"

template <class C, int WARPS, int COUNT> struct bz_split_sums {
    typedef typename C::sum sum;
    sum (&sums)[COUNT];
    int lane, warp, team;

    union four {
        bz_packet16 packet;
        sum sums[4];
    };

    __device__ void add(int first, const bz_packet16 &packet) {
        BZ_UNROLL for (int i = 0; i < 4; i++) sums[first + i] += four{packet}.sums[i];
    }
    __device__ bz_packet16 packet_at(int first) const {
        four own;
        BZ_UNROLL for (int i = 0; i < 4; i++) own.sums[i] = sums[first + i];
        return own.packet;
    }

    /* The first team gets the block's sums, through the start of shared memory. */
    __device__ void join_teams() {
        if constexpr (C::TEAMS > 1) {
            auto place = [&](int from, int i) { return bz_dynamic_shared() + (((from - 1) * WARPS + warp) * COUNT + i) * 128 + lane * 16; };
            __syncthreads();
            if (team > 0)
                BZ_UNROLL for (int i = 0; i < COUNT; i += 4) bz_store_shared(place(team, i), packet_at(i).w);
            __syncthreads();
            if (team == 0)
                BZ_UNROLL for (int from = 1; from < C::TEAMS; from++)
                    BZ_UNROLL for (int i = 0; i < COUNT; i += 4) {
                        bz_packet16 packet;
                        bz_load_shared(packet.w, place(from, i));
                        add(i, packet);
                    }
        }
    }

    /* True in the last warp to end of those with these results. It adds all their sums in a fixed order, and their
     * counter is back at zero. */
    __device__ bool join_blocks(void *workspace, unsigned *counters) {
        if constexpr (C::SPLIT > 1) {
            bz_u32 index = blockIdx.x * WARPS + warp;
            bz_packet16 *partial = (bz_packet16 *)workspace + index * (C::SPLIT * COUNT * 8) + lane;
            BZ_UNROLL for (int i = 0; i < COUNT; i += 4) partial[(blockIdx.y * COUNT + i) * 8] = packet_at(i);
            __syncwarp();
            if (!__any_sync(~0u, lane == 0 && bz_count_arrival(counters + index, C::SPLIT - 1) == C::SPLIT - 1))
                return false;
            __syncwarp();
            BZ_UNROLL for (int i = 0; i < COUNT; i++) sums[i] = 0;
            BZ_UNROLL for (int i = 0; i < C::SPLIT * COUNT; i += 4) {
                bz_packet16 packet;
                bz_load_fresh(packet.w, partial + i * 8);
                add(i % COUNT, packet);
            }
        }
        return true;
    }
};
