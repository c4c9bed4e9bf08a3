/* The seam between the library and its MPI module, libbraze-mpi.so.
 *
 * MPIs differ in their binary interfaces, so the module alone is built against one, and the library opens it at run
 * time. It needs nothing else of Braze, so that it can be built again for another MPI. */
#ifndef BZ_DIST_MPI_MODULE_H
#define BZ_DIST_MPI_MODULE_H

#include <stdbool.h>
#include <stddef.h>

/* Calls on one channel never match those on the other, nor any of the program's own. */
typedef enum bz_mpi_channel { BZ_MPI_DATA, BZ_MPI_CONTROL, BZ_MPI_CHANNELS } bz_mpi_channel;
typedef enum bz_mpi_type { BZ_MPI_FLOAT32, BZ_MPI_FLOAT64, BZ_MPI_INT32, BZ_MPI_INT64, BZ_MPI_UINT64 } bz_mpi_type;
typedef enum bz_mpi_operation { BZ_MPI_SUM, BZ_MPI_PRODUCT, BZ_MPI_MAX, BZ_MPI_MIN } bz_mpi_operation;
enum { BZ_MPI_ANY = -1, BZ_MPI_TEXT_SIZE = 256 };

/* One thread at a time may call these. They work in place, and those that can fail give 0 or MPI's error code. */
typedef struct bz_mpi_calls {
    void (*describe)(char text[BZ_MPI_TEXT_SIZE]); /* which MPI it is; needs no `join` */
    void (*error_text)(int code, char text[BZ_MPI_TEXT_SIZE]);
    /* Initialises MPI, unless the program has. Only if not may `finalize` be called. */
    int (*join)(int *rank, int *count, bool *has_initialized);
    int (*finalize)(void);
    int (*all_reduce)(bz_mpi_channel channel, void *data, size_t count, bz_mpi_type type, bz_mpi_operation operation);
    int (*broadcast)(bz_mpi_channel channel, void *data, size_t bytes, int root);

    /* The rest are on the data channel. */
    int (*start_sum)(void *data, size_t count, bz_mpi_type type);
    int (*await_sums)(void);
    int (*all_gather)(void *data, size_t bytes_of_each);
    int (*send)(const void *data, size_t bytes, int to, int tag);
    /* Waits for a message. `from` and `tag` may be BZ_MPI_ANY, and become the message's. */
    int (*probe)(int *from, int *tag, size_t *bytes);
    int (*receive)(void *data, size_t bytes, int from, int tag);
} bz_mpi_calls;

/* All that the module exports. Another interface will have another name. */
__attribute__((visibility("default"))) const bz_mpi_calls *braze_mpi_module_1(void);

#endif
