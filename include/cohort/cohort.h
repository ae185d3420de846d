/* Cohort for C99. docs/c.md is the manual; a call behaves as its C++ namesake does.
 *
 * A call that can fail returns a status, and never throws. If an argument of a collective is bad on
 * one rank, the call fails on all. The exception is the handle that says who the other ranks are.
 */

#ifndef COHORT_COHORT_H
#define COHORT_COHORT_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cohort/version.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

/** docs/errors.md says what state each error leaves. Later releases may add codes. */
typedef int cohort_status;
enum {
  COHORT_OK = 0,
  COHORT_ERROR_ARGUMENT = 1,
  COHORT_ERROR_HANDLE = 2, /**< A handle is null, destroyed or of another kind. */
  COHORT_ERROR_STATE = 3,
  COHORT_ERROR_MISMATCH = 4,
  COHORT_ERROR_REMOTE = 5,
  COHORT_ERROR_TIMEOUT = 6,
  COHORT_ERROR_IO = 7,
  COHORT_ERROR_DECODE = 8,
  COHORT_ERROR_MPI = 9,
  COHORT_ERROR_DEVICE = 10,
  COHORT_ERROR_MEMORY = 11,
  COHORT_ERROR_OTHER = 12
};

/** The message of the last call that failed on this thread, or "". The next failure replaces it. */
const char* cohort_last_error(void);

/** The rank that it blames, after COHORT_ERROR_REMOTE or COHORT_ERROR_TIMEOUT; otherwise -1. */
int cohort_last_error_rank(void);

/** Prints the message with this rank, and ends every process of the job. */
void cohort_abort(const char* message);

/** Unless `status` is COHORT_OK, aborts with the last error. */
void cohort_check(cohort_status status);

/** As in "1.2.3". */
const char* cohort_version(void);

/* ---- Handles ---- */

typedef struct cohort_runtime cohort_runtime;
typedef struct cohort_group cohort_group;
typedef struct cohort_future cohort_future;
typedef struct cohort_memory cohort_memory;
typedef struct cohort_blobs cohort_blobs;
typedef struct cohort_reducer cohort_reducer;
typedef struct cohort_optimizer cohort_optimizer;
typedef struct cohort_checkpointer cohort_checkpointer;
typedef struct cohort_stop cohort_stop;
typedef struct cohort_trainer cohort_trainer;
typedef struct cohort_predictor cohort_predictor;

/** Ends a handle of any kind, in any order, even after MPI_Finalize. No other thread may be using
 * it. Like `free`, it does nothing with NULL. A call that fails to make a handle gives NULL. */
cohort_status cohort_destroy(void* handle);

/* ---- Arrays ---- */

typedef int cohort_dtype;
enum {
  COHORT_BOOL = 1,
  COHORT_INT8 = 2,
  COHORT_UINT8 = 3,
  COHORT_INT16 = 4,
  COHORT_UINT16 = 5,
  COHORT_INT32 = 6,
  COHORT_UINT32 = 7,
  COHORT_INT64 = 8,
  COHORT_UINT64 = 9,
  COHORT_FLOAT16 = 10,
  COHORT_BFLOAT16 = 11,
  COHORT_FLOAT32 = 12,
  COHORT_FLOAT64 = 13,
  COHORT_COMPLEX64 = 14,
  COHORT_COMPLEX128 = 15
};

typedef int cohort_device;
enum { COHORT_CPU = 0, COHORT_CUDA = 1 };

enum { COHORT_MAX_DIMS = 8 };

/** Borrowed memory. Its elements count in row-major order. */
typedef struct cohort_array {
  void* data; /**< The element whose indices are all zero. */
  cohort_dtype dtype;
  cohort_device device;
  void* stream; /**< On a GPU, the cudaStream_t that orders it. */
  int64_t ndim;
  int64_t shape[COHORT_MAX_DIMS];
  int64_t strides[COHORT_MAX_DIMS]; /**< In elements. They may be negative. */
  const char* problem; /**< Unless NULL, a call that uses the array fails with this reason. */
} cohort_array;

/** Each describes host memory, and leaves any complaint to the call that uses it. A matrix is
 * packed and row-major, and so is an ndarray whose `strides` are NULL. */
cohort_array cohort_vector(const void* data, cohort_dtype dtype, int64_t count);
cohort_array cohort_matrix(const void* data, cohort_dtype dtype, int64_t rows, int64_t columns);
cohort_array cohort_ndarray(const void* data, cohort_dtype dtype, int ndim, const int64_t* shape,
                            const int64_t* strides);

/** The same memory, declared to be on the rank's GPU. A NULL stream is CUDA's legacy default. */
cohort_array cohort_on_gpu(cohort_array array, void* stream);

/** Stands for an array that this rank does not have. All its members are zero. */
cohort_array cohort_no_array(void);

/** How many GPUs this process can use, and the choice of the rank's one, before its first use. */
int cohort_cuda_device_count(void);
cohort_status cohort_cuda_set_device(int ordinal);

/* ---- Runtime and groups ---- */

/* Start each options struct from its COHORT_*_DEFAULTS, or pass NULL for all the defaults. Its
 * `size` shows that this was done, and with the library's own header. */

/** docs/settings.md describes these, and the environment variables that override them. */
typedef struct cohort_runtime_options {
  size_t size;
  double timeout; /**< In seconds, as is the next. */
  double warn_after;
  int64_t max_message_bytes;
  const char* shared_memory_directory; /**< NULL is /dev/shm. */
  int shared_memory_ranks;
  bool shared_memory;
  bool mpi_all_reduce;
  bool progress_thread;
  bool nccl;
} cohort_runtime_options;
#define COHORT_RUNTIME_DEFAULTS \
  { sizeof(cohort_runtime_options), 1800, 60, 1 << 30, NULL, 0, true, false, true, true }

/** Collective over `comm`, in a program that owns MPI. Cohort works on duplicates of it. */
cohort_status cohort_runtime_create(MPI_Comm comm, const cohort_runtime_options* options,
                                    cohort_runtime** runtime);

/** Collective over MPI_COMM_WORLD, for a program of its own. Starts MPI unless it is running, and
 * only in that case destroying the runtime is collective and finalises it; on several ranks,
 * SIGPIPE does not end the process until then. Gives the BLAS this rank's share of the cores,
 * unless the environment sets its thread count. Fails if the launcher has started several jobs of
 * one rank: see docs/slurm.md. */
cohort_status cohort_runtime_start(const cohort_runtime_options* options, cohort_runtime** runtime);

/** A new handle to the group of the runtime's ranks. Not collective. */
cohort_status cohort_runtime_world(const cohort_runtime* runtime, cohort_group** group);

/** Collective over `comm`: a group of its ranks, with the runtime's options. */
cohort_status cohort_runtime_group(const cohort_runtime* runtime, MPI_Comm comm,
                                   cohort_group** group);

/** MPI_Comm_f2c and MPI_Comm_c2f, with an error in place of a crash if MPI is not running. */
cohort_status cohort_comm_from_fortran(MPI_Fint handle, MPI_Comm* comm);
cohort_status cohort_comm_to_fortran(MPI_Comm comm, MPI_Fint* handle);

/** This rank's place in the group and their number, and the same within its host. */
cohort_status cohort_group_rank(const cohort_group* group, int* rank);
cohort_status cohort_group_size(const cohort_group* group, int* size);
cohort_status cohort_group_local_rank(const cohort_group* group, int* rank);
cohort_status cohort_group_local_size(const cohort_group* group, int* size);

/** Collective. The ranks that pass one `color`, which is not negative, in the order of `key`. */
cohort_status cohort_group_split(const cohort_group* group, int color, int key,
                                 cohort_group** part);

/** Collective, with one list on all ranks. The listed ranks get a group, and the others NULL. */
cohort_status cohort_group_subgroup(const cohort_group* group, const int* ranks, int count,
                                    cohort_group** part);

/** Collective. The same ranks, with an order of collectives of their own. */
cohort_status cohort_group_duplicate(const cohort_group* group, cohort_group** copy);

/** The rank in `other` of the process that has `rank` in `group`, or -1 if it is no member. */
cohort_status cohort_group_translate(const cohort_group* group, int rank, const cohort_group* other,
                                     int* translated);

/** A communicator for the caller's own traffic. It lives as long as the group; do not free it. */
cohort_status cohort_group_mpi_comm(const cohort_group* group, MPI_Comm* comm);

/** Whether a timeout or an abandoned operation has made the group unusable. */
cohort_status cohort_group_is_broken(const cohort_group* group, bool* broken);

/** For how many seconds this rank's operations on the group may stand still; INFINITY is no limit.
 * Setting it is not collective. Groups that are made from this one afterwards start with it. */
cohort_status cohort_group_timeout(const cohort_group* group, double* seconds);
cohort_status cohort_group_set_timeout(const cohort_group* group, double seconds);

/* ---- Collectives on arrays ---- */

/* With a NULL `future`, each of these blocks. Otherwise it returns at once, and its arrays must
 * stay valid and be left alone until cohort_wait, which also reports its errors. */

typedef int cohort_op;
enum {
  COHORT_SUM = 0,
  COHORT_PRODUCT = 1,
  COHORT_MIN = 2,
  COHORT_MAX = 3,
  COHORT_AVERAGE = 4,
  COHORT_BIT_AND = 5,
  COHORT_BIT_OR = 6,
  COHORT_BIT_XOR = 7,
  COHORT_LOGICAL_AND = 8,
  COHORT_LOGICAL_OR = 9,
  COHORT_LOGICAL_XOR = 10
};

cohort_status cohort_barrier(const cohort_group* group, cohort_future** future);

/** In place. cohort_reduce changes only the root's `data`. */
cohort_status cohort_broadcast(const cohort_group* group, cohort_array data, int root,
                               cohort_future** future);
cohort_status cohort_all_reduce(const cohort_group* group, cohort_array data, cohort_op op,
                                cohort_future** future);
cohort_status cohort_reduce(const cohort_group* group, cohort_array data, int root, cohort_op op,
                            cohort_future** future);

/** The same for several arrays of any dtypes, in few transfers. A `bucket_bytes` of 0 is the
 * default. The list itself need only last for the call. */
cohort_status cohort_broadcast_coalesced(const cohort_group* group, const cohort_array* arrays,
                                         int64_t count, int root, int64_t bucket_bytes,
                                         cohort_future** future);
cohort_status cohort_all_reduce_coalesced(const cohort_group* group, const cohort_array* arrays,
                                          int64_t count, cohort_op op, int64_t bucket_bytes,
                                          cohort_future** future);

/** With one equal block for each rank. Only the root's `output` of a gather is read, and only its
 * `input` of a scatter. */
cohort_status cohort_all_gather(const cohort_group* group, cohort_array input, cohort_array output,
                                cohort_future** future);
cohort_status cohort_gather(const cohort_group* group, cohort_array input, cohort_array output,
                            int root, cohort_future** future);
cohort_status cohort_scatter(const cohort_group* group, cohort_array input, cohort_array output,
                             int root, cohort_future** future);
cohort_status cohort_reduce_scatter(const cohort_group* group, cohort_array input,
                                    cohort_array output, cohort_op op, cohort_future** future);
cohort_status cohort_all_to_all(const cohort_group* group, cohort_array input, cohort_array output,
                                cohort_future** future);

/** The same with blocks of `counts[r]` elements, one after another. Counts are a host array of any
 * integer dtype, which need only last for the call. With a root, only its counts are read. */
cohort_status cohort_all_gatherv(const cohort_group* group, cohort_array input, cohort_array output,
                                 cohort_array counts, cohort_future** future);
cohort_status cohort_gatherv(const cohort_group* group, cohort_array input, cohort_array output,
                             cohort_array counts, int root, cohort_future** future);
cohort_status cohort_scatterv(const cohort_group* group, cohort_array input, cohort_array output,
                              cohort_array counts, int root, cohort_future** future);
cohort_status cohort_reduce_scatterv(const cohort_group* group, cohort_array input,
                                     cohort_array output, cohort_array counts, cohort_op op,
                                     cohort_future** future);
cohort_status cohort_all_to_allv(const cohort_group* group, cohort_array input, cohort_array output,
                                 cohort_array send_counts, cohort_array recv_counts,
                                 cohort_future** future);

enum { COHORT_ANY_SOURCE = -1 };

/** Between two ranks, with one dtype, shape and tag. As in MPI, a send may wait for its
 * receive. `sender` may be NULL; with a future it is set to -1, and cohort_wait gives it. */
cohort_status cohort_send(const cohort_group* group, cohort_array data, int destination, int tag,
                          cohort_future** future);
cohort_status cohort_recv(const cohort_group* group, cohort_array data, int source, int tag,
                          int* sender, cohort_future** future);

/** Blocks until the operation has ended, returns its status, and destroys the future. `sender`,
 * which may be NULL, gets the source of a receive, and otherwise -1. */
cohort_status cohort_wait(cohort_future* future, int* sender);

/** Drives progress once, and tells whether cohort_wait would return at once. */
cohort_status cohort_ready(const cohort_future* future, bool* ready);

/** The same, but blocks for up to `seconds`. If the time runs out, the operation goes on. */
cohort_status cohort_wait_for(const cohort_future* future, double seconds, bool* ready);

/** Blocks until one of the futures is ready, and gives the index of the first that is. It skips
 * NULL, so pass that future to cohort_wait and then put NULL in its place. */
cohort_status cohort_wait_any(cohort_future* const* futures, int count, int* index);

/** Withdraws a receive that no message has matched yet, and tells whether it did. If so, destroy
 * the future; cohort_wait would give COHORT_ERROR_STATE. `cancelled` may be NULL. */
cohort_status cohort_cancel(const cohort_future* future, bool* cancelled);

/** Advances all pending operations. Call it now and then below MPI_THREAD_MULTIPLE. */
cohort_status cohort_poll(void);

/** Collective. `count` zeros for each rank at `*data`, which are reduced with no staging copy. They
 * live until `*memory` is destroyed. */
cohort_status cohort_allocate_shared(const cohort_group* group, cohort_dtype dtype, int64_t count,
                                     void** data, cohort_memory** memory);

/* ---- Collectives on blobs ---- */

/** Bytes on the host, whose number the receivers need not know. To a C++ rank, a std::string. */
typedef struct cohort_blob {
  const void* data;
  int64_t size;
} cohort_blob;

/** What a call has received. The list and its bytes live until `blobs` is destroyed. */
cohort_status cohort_blobs_get(const cohort_blobs* blobs, const cohort_blob** list, int64_t* count);

/** Collective and blocking. Each rank's blob, in order; a gather gives the other ranks none. */
cohort_status cohort_all_gather_object(const cohort_group* group, cohort_blob blob,
                                       cohort_blobs** received);
cohort_status cohort_gather_object(const cohort_group* group, cohort_blob blob, int root,
                                   cohort_blobs** received);

/** The root's blob, or its list. The other ranks' are not read. */
cohort_status cohort_broadcast_object(const cohort_group* group, cohort_blob blob, int root,
                                      cohort_blobs** received);
cohort_status cohort_broadcast_object_list(const cohort_group* group, const cohort_blob* list,
                                           int64_t count, int root, cohort_blobs** received);

/** `list[r]` goes to rank r: from the root, or from every rank. */
cohort_status cohort_scatter_object_list(const cohort_group* group, const cohort_blob* list,
                                         int64_t count, int root, cohort_blobs** received);
cohort_status cohort_all_to_all_object_list(const cohort_group* group, const cohort_blob* list,
                                            int64_t count, cohort_blobs** received);

/** Between two ranks, and blocking. `sender` may be NULL. */
cohort_status cohort_send_object(const cohort_group* group, cohort_blob blob, int destination,
                                 int tag);
cohort_status cohort_recv_object(const cohort_group* group, int source, int tag, int* sender,
                                 cohort_blobs** received);

/* ---- The reducer ---- */

/* The arrays of a reducer or an optimizer are float32 or float64, on one device and stream. */

typedef struct cohort_reducer_options {
  size_t size;
  int64_t bucket_bytes;
  int64_t first_bucket_bytes;
  cohort_dtype compression; /**< 0 for none, COHORT_FLOAT16 or COHORT_BFLOAT16. */
  bool overlap;
  bool gradient_as_bucket_view; /**< See cohort_reducer_gradient. */
} cohort_reducer_options;
#define COHORT_REDUCER_DEFAULTS \
  { sizeof(cohort_reducer_options), 25 << 20, 1 << 20, 0, true, false }

/** Collective. Averages these arrays across the ranks. They must stay where they are for as long as
 * there are passes. */
cohort_status cohort_reducer_create(const cohort_group* group, const cohort_array* gradients,
                                    int64_t count, const cohort_reducer_options* options,
                                    cohort_reducer** reducer);

/** The array that the reducer reads and overwrites for one gradient.
 *
 * With gradient_as_bucket_view, it is packed memory in a bucket, so that nothing is copied. It
 * starts as zeros and lives as long as the reducer. The arrays given at creation only supply
 * dtypes, shapes, device and stream. There are no local passes. A rank whose pass fails waits until
 * the others finish, and the gradients are then undefined on all. */
cohort_status cohort_reducer_gradient(const cohort_reducer* reducer, int64_t index,
                                      cohort_array* gradient);

enum { COHORT_UNCOUNTED = -1 };

/** Each starts a pass whose gradients are the mean over `sample_count` samples, so that the result
 * is the mean over all. With COHORT_UNCOUNTED, passes add up and ranks weigh the same. A local pass
 * does not communicate, and counts toward the next that does. */
cohort_status cohort_reducer_begin(cohort_reducer* reducer, int64_t sample_count);
cohort_status cohort_reducer_begin_local(cohort_reducer* reducer, int64_t sample_count);

/** Optional. Says that one gradient is complete, so that it travels while others are computed.
 * Leave its array alone until the pass has ended. */
cohort_status cohort_reducer_submit(cohort_reducer* reducer, int64_t index);

/** Submits the rest, and ends the pass. Unless that is local, this is collective, waits, and
 * overwrites every array with its mean. An error in such a pass ends it, and fails this call on the
 * other ranks. */
cohort_status cohort_reducer_finish(cohort_reducer* reducer);

/** Ends a pass for a reason of the caller's own, which the other ranks' finish reports. */
cohort_status cohort_reducer_fail(cohort_reducer* reducer, const char* reason);

/* ---- Optimizers ---- */

/* The options mean what they do in PyTorch. None of these calls is collective. */

typedef struct cohort_sgd_options {
  size_t size;
  double lr, momentum, dampening, weight_decay;
  bool nesterov, maximize;
} cohort_sgd_options;
#define COHORT_SGD_DEFAULTS \
  { sizeof(cohort_sgd_options), 1e-3, 0, 0, 0, false, false }

typedef struct cohort_adam_options {
  size_t size;
  double lr, beta1, beta2, eps, weight_decay;
  bool amsgrad, maximize;
} cohort_adam_options;
#define COHORT_ADAM_DEFAULTS \
  { sizeof(cohort_adam_options), 1e-3, 0.9, 0.999, 1e-8, 0, false, false }

typedef cohort_adam_options cohort_adamw_options;
#define COHORT_ADAMW_DEFAULTS \
  { sizeof(cohort_adamw_options), 1e-3, 0.9, 0.999, 1e-8, 1e-2, false, false }

typedef struct cohort_adagrad_options {
  size_t size;
  double lr, lr_decay, weight_decay, initial_accumulator_value, eps;
  bool maximize;
} cohort_adagrad_options;
#define COHORT_ADAGRAD_DEFAULTS \
  { sizeof(cohort_adagrad_options), 1e-2, 0, 0, 0, 1e-10, false }

/** Each updates these arrays in place. They must stay where they are while there are steps. */
cohort_status cohort_sgd_create(const cohort_array* parameters, int64_t count,
                                const cohort_sgd_options* options, cohort_optimizer** optimizer);
cohort_status cohort_adam_create(const cohort_array* parameters, int64_t count,
                                 const cohort_adam_options* options, cohort_optimizer** optimizer);
cohort_status cohort_adamw_create(const cohort_array* parameters, int64_t count,
                                  const cohort_adamw_options* options,
                                  cohort_optimizer** optimizer);
cohort_status cohort_adagrad_create(const cohort_array* parameters, int64_t count,
                                    const cohort_adagrad_options* options,
                                    cohort_optimizer** optimizer);

/** Takes a gradient for each parameter, or cohort_no_array() to skip it. An error changes none. */
cohort_status cohort_optimizer_step(cohort_optimizer* optimizer, const cohort_array* gradients,
                                    int64_t count);

cohort_status cohort_optimizer_lr(const cohort_optimizer* optimizer, double* lr);
cohort_status cohort_optimizer_set_lr(cohort_optimizer* optimizer, double lr);

/** Scales the gradients so that their 2-norm is at most `max_norm`. `norm` gets the one that they
 * had; if it is NULL, the call does not wait for a GPU. */
cohort_status cohort_clip_grad_norm(const cohort_array* gradients, int64_t count, double max_norm,
                                    double* norm);

/* ---- Checkpoints ---- */

typedef struct cohort_checkpointer_options {
  size_t size;
  int keep_last; /**< How many checkpoints a save leaves. 0 keeps all. */
} cohort_checkpointer_options;
#define COHORT_CHECKPOINTER_DEFAULTS \
  { sizeof(cohort_checkpointer_options), 0 }

/** Collective. All ranks must see the directory, which the first save makes. */
cohort_status cohort_checkpointer_create(const cohort_group* group, const char* directory,
                                         const cohort_checkpointer_options* options,
                                         cohort_checkpointer** checkpointer);

typedef int cohort_scope;
enum { COHORT_REPLICATED = 0, COHORT_PER_RANK = 1 };

/** Each names state to be saved and loaded in place. Not collective. An array must stay where it is
 * for as long as there are saves and loads. An optimizer's entry does not hold its parameters. */
cohort_status cohort_checkpointer_add_array(cohort_checkpointer* checkpointer, const char* name,
                                            cohort_array array, cohort_scope scope);
cohort_status cohort_checkpointer_add_optimizer(cohort_checkpointer* checkpointer, const char* name,
                                                cohort_optimizer* optimizer, cohort_scope scope);
cohort_status cohort_checkpointer_add_reducer(cohort_checkpointer* checkpointer, const char* name,
                                              cohort_reducer* reducer, cohort_scope scope);

/** Collective and blocking. A load that fails changes nothing. `found` may be NULL. */
cohort_status cohort_checkpointer_save(cohort_checkpointer* checkpointer, const char* tag);
cohort_status cohort_checkpointer_load(cohort_checkpointer* checkpointer, const char* tag);
cohort_status cohort_checkpointer_load_latest(cohort_checkpointer* checkpointer, bool* found);

typedef struct cohort_save_options {
  size_t size;
  bool pin;              /**< As cohort_checkpointer_pin does. */
  bool allow_divergence; /**< Saves parameters that are not finite, or that differ between ranks. */
} cohort_save_options;
#define COHORT_SAVE_DEFAULTS \
  { sizeof(cohort_save_options), false, false }

/** As cohort_checkpointer_save. All ranks pass the same options. */
cohort_status cohort_checkpointer_save_with_options(cohort_checkpointer* checkpointer,
                                                    const char* tag,
                                                    const cohort_save_options* options);

/** Collective. The checkpoints' tags, oldest first. The `data` of each is a C string. */
cohort_status cohort_checkpointer_list(const cohort_checkpointer* checkpointer,
                                       cohort_blobs** tags);

/** Collective. A pinned checkpoint is neither pruned nor removed. */
cohort_status cohort_checkpointer_pin(cohort_checkpointer* checkpointer, const char* tag);
cohort_status cohort_checkpointer_unpin(cohort_checkpointer* checkpointer, const char* tag);
cohort_status cohort_checkpointer_remove(cohort_checkpointer* checkpointer, const char* tag);

/* ---- The stop request ---- */

/** For a program that stopped early and wants to be run again. */
enum { COHORT_STOP_EXIT_CODE = 75 };

/** A request to stop, which these signals raise until it is destroyed. It needs no MPI. A handler
 * that the program already has is still called. */
cohort_status cohort_stop_create(const int* signals, int count, cohort_stop** stop);

/** The same, but no earlier handler is called while it lives. Use it if that would end the process.
 */
cohort_status cohort_stop_create_unchained(const int* signals, int count, cohort_stop** stop);

/** Each acts on this rank alone. With a valid handle, it is safe in a signal handler. */
cohort_status cohort_stop_raise(cohort_stop* stop);
cohort_status cohort_stop_reset(cohort_stop* stop);

/** Collective. Tells every rank whether the request is raised on any. */
cohort_status cohort_stop_agree(const cohort_stop* stop, const cohort_group* group, bool* stopping);

/* ---- Trainer and predictor ---- */

/** In place of a sample dimension: the array is one sample. */
enum { COHORT_ONE_SAMPLE = INT32_MIN };

/** In place of a sample dimension: several, in any order. With dimensions 1 and 2, t[nlev][ny][nx]
 * is ny * nx columns. Any complaint is left to the call that uses the result. */
int cohort_sample_dims(const int* dims, int count);

/** The same for a Fortran array whose dimensions were reversed. These count as they do in Fortran,
 * and so do the errors about the array. */
int cohort_sample_dims_from_fortran(const int* dims, int count);

/** One field's values: an array, which need only last for the call, and its dimension that counts
 * the samples. A negative one counts from the end. Calls take a list of these, in the order of the
 * model's fields. */
typedef struct cohort_samples {
  cohort_array array;
  int sample_dim;
} cohort_samples;

/** An input or an output of a model. */
typedef struct cohort_field {
  const char* name;
  cohort_dtype dtype; /**< As the model has it. Either real type will do for a real field. */
  int ndim;
  int64_t shape[COHORT_MAX_DIMS]; /**< Of one sample, slowest dimension first. */
} cohort_field;

/** A model's fields, in the order in which calls take them. The lists and the names last until the
 * trainer or predictor is destroyed. */
typedef struct cohort_fields {
  const cohort_field* inputs;
  const cohort_field* outputs;
  int input_count;
  int output_count;
} cohort_fields;

/** Collective. `description` is JSON text if it starts with '{' or a comment, and otherwise the
 * path of a file that holds it: see docs/surrogates.md. */
cohort_status cohort_trainer_create(MPI_Comm comm, const char* description,
                                    cohort_trainer** trainer);
cohort_status cohort_trainer_create_in_group(const cohort_group* group, const char* description,
                                             cohort_trainer** trainer);

/** Collective, and only before the first step. Adds samples to the fields' statistics. */
cohort_status cohort_trainer_fit_standardization(cohort_trainer* trainer,
                                                 const cohort_samples* inputs, int input_count,
                                                 const cohort_samples* targets, int target_count);

/** Collective. The mean loss over all ranks' samples, with a step or without. `loss` may be NULL.
 */
cohort_status cohort_trainer_train(cohort_trainer* trainer, const cohort_samples* inputs,
                                   int input_count, const cohort_samples* targets, int target_count,
                                   double* loss);
cohort_status cohort_trainer_evaluate(cohort_trainer* trainer, const cohort_samples* inputs,
                                      int input_count, const cohort_samples* targets,
                                      int target_count, double* loss);

/** Collective. A step on the caller's own loss, given each sample's gradient by its outputs. */
cohort_status cohort_trainer_train_with_gradient(cohort_trainer* trainer,
                                                 const cohort_samples* inputs, int input_count,
                                                 const cohort_samples* output_gradients,
                                                 int output_count);

/** Not collective. For a hot loop, use a predictor. */
cohort_status cohort_trainer_predict(cohort_trainer* trainer, const cohort_samples* inputs,
                                     int input_count, const cohort_samples* outputs,
                                     int output_count);
cohort_status cohort_trainer_step_count(const cohort_trainer* trainer, int64_t* steps);
cohort_status cohort_trainer_fields(const cohort_trainer* trainer, cohort_fields* fields);

/** The next step's learning rate. Setting it is collective, with one value on all ranks, and
 * replaces the description's rate and schedule. */
cohort_status cohort_trainer_lr(const cohort_trainer* trainer, double* lr);
cohort_status cohort_trainer_set_lr(cohort_trainer* trainer, double lr);

/** Collective. `path` is a directory, which any number of ranks can load. */
cohort_status cohort_trainer_save(const cohort_trainer* trainer, const char* path);
cohort_status cohort_trainer_load(cohort_trainer* trainer, const char* path);

/** Not collective. Writes a dense or ONNX model, with its standardisation, as one ONNX file. */
cohort_status cohort_trainer_export_onnx(const cohort_trainer* trainer, const char* path);

/** Collective over `group`, whose other ranks call this or cohort_predictor_receive. */
cohort_status cohort_trainer_publish(const cohort_trainer* trainer, const cohort_group* group,
                                     int root);

typedef struct cohort_predictor_options {
  size_t size;
  int max_threads; /**< How many calls can run at once. 0 is the host's threads, and at least 16. */
} cohort_predictor_options;
#define COHORT_PREDICTOR_DEFAULTS \
  { sizeof(cohort_predictor_options), 0 }

/** From a save or a model's file, or with no weights yet if `path` is NULL. It needs no MPI. */
cohort_status cohort_predictor_create(const char* path, const cohort_predictor_options* options,
                                      cohort_predictor** predictor);

/** On host arrays, from any number of threads at once. In the native engine, with up to 32 fields
 * in a list, it takes no lock and allocates nothing. */
cohort_status cohort_predictor_predict(const cohort_predictor* predictor,
                                       const cohort_samples* inputs, int input_count,
                                       const cohort_samples* outputs, int output_count);

/** The same, and also turns a gradient by the outputs into one by the inputs. An
 * `output_count` of 0 leaves the outputs out. */
cohort_status cohort_predictor_predict_with_gradient(
    const cohort_predictor* predictor, const cohort_samples* inputs, int input_count,
    const cohort_samples* outputs, int output_count, const cohort_samples* output_gradients,
    int output_gradient_count, const cohort_samples* input_gradients, int input_gradient_count);

/** Each takes new weights, even while other threads predict: from a path, from a trainer in this
 * process, or, collectively, from cohort_trainer_publish. */
cohort_status cohort_predictor_load(cohort_predictor* predictor, const char* path);
cohort_status cohort_predictor_update(cohort_predictor* predictor, const cohort_trainer* trainer);
cohort_status cohort_predictor_receive(cohort_predictor* predictor, const cohort_group* group,
                                       int root);

/** How many steps its weights had been trained for. */
cohort_status cohort_predictor_step_count(const cohort_predictor* predictor, int64_t* steps);
cohort_status cohort_predictor_fields(const cohort_predictor* predictor, cohort_fields* fields);

/** The engine that runs the present weights, and why it was chosen. Either may be NULL. The strings
 * last until the predictor is destroyed. */
cohort_status cohort_predictor_engine(const cohort_predictor* predictor, const char** name,
                                      const char** reason);

#ifdef __cplusplus
}
#endif

#endif
