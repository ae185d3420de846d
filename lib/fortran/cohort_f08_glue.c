/* The bodies of the procedures that cohort_f08.f90 declares bind(C). Compile it as C99 or as C++,
 * with the ISO_Fortran_binding.h of the Fortran compiler: each has its own.
 *
 * They are in C because only C can read the type and strides of a type(*) array, and because
 * gfortran passes a component such as cells%mass in place only to a bind(C) procedure.
 */

/* For SIGUSR1 under a strict standard. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include <cohort/cohort.h>

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#ifdef COHORT_FORTRAN_BINDING
#include COHORT_FORTRAN_BINDING
#else
#include <ISO_Fortran_binding.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Fortran passes every argument by address, and an absent one as NULL. */
typedef const CFI_cdesc_t* Descriptor;
#define OPTIONAL(argument, otherwise) ((argument) ? *(argument) : (otherwise))
#define OUTCOME int *stat, Descriptor errmsg

/* ---- Errors and strings ---- */

static bool is_string(Descriptor x) { return x->type == CFI_type_char && x->rank == 0; }

static void report(cohort_status status, const char* message, OUTCOME) {
  if (!stat) cohort_abort(message);
  *stat = status;
  if (errmsg && is_string(errmsg)) {
    const size_t length = strlen(message);
    memset(errmsg->base_addr, ' ', errmsg->elem_len);
    memcpy(errmsg->base_addr, message, length < errmsg->elem_len ? length : errmsg->elem_len);
  }
}

void cohort_f08_finish(cohort_status status, OUTCOME) {
  if (status != COHORT_OK) {
    report(status, cohort_last_error(), stat, errmsg);
  } else if (stat) {
    *stat = COHORT_OK;
  }
}
#define FINISH(call) cohort_f08_finish(call, stat, errmsg)

static void* allocate(size_t count, size_t size) {
  void* const memory = calloc(count + 1, size);
  if (!memory) cohort_abort("cohort_f08: there is no memory for a call's arguments");
  return memory;
}

/* A copy without trailing blanks, to be freed. */
static char* trimmed(Descriptor string) {
  if (!string) return NULL;
  const char* const text = (const char*)string->base_addr;
  size_t length = string->elem_len;
  while (length > 0 && text[length - 1] == ' ') --length;
  char* const copy = (char*)allocate(length, 1);
  if (length > 0) memcpy(copy, text, length);
  return copy;
}

/* `call` may use `text`. */
#define FINISH_WITH_TEXT(string, call) \
  char* const text = trimmed(string);  \
  FINISH(call);                        \
  free(text)

void cohort_f08_abort(Descriptor message) { cohort_abort(trimmed(message)); }

/* ---- Arrays ---- */

/* The module's type(cohort_array). Its sample_dim is still Fortran's, or 0 if it has none. */
typedef struct Wrapped {
  int64_t mark;
  cohort_samples samples;
} Wrapped;
typedef char the_module_gives_it_23_words[sizeof(Wrapped) == 23 * 8 ? 1 : -1];
static const int64_t wrapped_mark = 7165064484295226721;

static cohort_array unusable(const char* problem) {
  cohort_array array = cohort_no_array();
  array.problem = problem;
  return array;
}

/* Compilers give some of these codes one value, so they cannot be the cases of a switch. */
static bool is_integer(CFI_type_t type) {
  const CFI_type_t codes[] = {
      CFI_type_int8_t,        CFI_type_int16_t,       CFI_type_int32_t,
      CFI_type_int64_t,       CFI_type_int_least16_t, CFI_type_int_least32_t,
      CFI_type_int_least64_t, CFI_type_int,           CFI_type_long};
  for (size_t i = 0; i < sizeof codes / sizeof *codes; ++i) {
    if (type == codes[i]) return true;
  }
#ifdef CFI_type_Logical
  if ((type & CFI_type_mask) == CFI_type_Logical) return true;
#endif
  return false;
}

static cohort_dtype dtype_of(Descriptor x) {
  if (x->type == CFI_type_double) return COHORT_FLOAT64;
  if (x->type == CFI_type_float) return COHORT_FLOAT32;
  if (x->type == CFI_type_double_Complex) return COHORT_COMPLEX128;
  if (x->type == CFI_type_float_Complex) return COHORT_COMPLEX64;
  if (x->type == CFI_type_Bool) return COHORT_BOOL;
  if (x->type == CFI_type_char) return COHORT_INT8;
  if (!is_integer(x->type)) return 0;
  switch (x->elem_len) {
    case 1: return COHORT_INT8;
    case 2: return COHORT_INT16;
    case 4: return COHORT_INT32;
    case 8: return COHORT_INT64;
    default: return 0;
  }
}

static CFI_index_t length_of(Descriptor list) {
  return list->rank == 0 ? 1 : list->dim[0].extent > 0 ? list->dim[0].extent : 0;
}

static const void* element_of(Descriptor list, CFI_index_t index) {
  return (const char*)list->base_addr + (list->rank == 0 ? 0 : index * list->dim[0].sm);
}

static bool is_wrapped(Descriptor x) {
  return x->type == CFI_type_struct && x->elem_len == sizeof(Wrapped) && x->rank <= 1 &&
         (length_of(x) == 0 ||
          (x->base_addr && ((const Wrapped*)x->base_addr)->mark == wrapped_mark));
}

/* The dimensions are reversed, so that Fortran's order of elements is C's. */
static cohort_array array_of(Descriptor x) {
  if (!x) return cohort_no_array();
  if (x->version != CFI_VERSION) {
    return unusable("cohort_f08_glue.c was built with another compiler's ISO_Fortran_binding.h");
  }
  if (is_wrapped(x)) {
    if (x->rank == 0) return ((const Wrapped*)x->base_addr)->samples.array;
    return unusable("it is a list of arrays, but this call takes one");
  }
  cohort_array array = cohort_no_array();
  array.data = x->base_addr;
  array.dtype = dtype_of(x);
  if (array.dtype == 0) {
    return unusable(
        "its type is not supported; pass integers, logicals, characters, or real or complex "
        "numbers of single or double precision, and a derived type component by component");
  }
  const bool is_text = x->type == CFI_type_char;
  array.ndim = x->rank + is_text;
  if (array.ndim > COHORT_MAX_DIMS) return array;
  if (x->rank > 0 && x->dim[x->rank - 1].extent == -1) {
    return unusable(
        "it is an assumed-size array, whose last extent is unknown; pass a section such as "
        "x(:, 1:n). If it is an empty x(k:k-2), which gfortran describes alike, pass x(k:k-1)");
  }
  const CFI_index_t unit = is_text ? 1 : (CFI_index_t)x->elem_len;
  for (int dim = 0; dim < x->rank; ++dim) {
    const CFI_dim_t from = x->dim[x->rank - 1 - dim];
    if (from.extent > 1 && from.sm % unit != 0) {
      return unusable(
          "its elements do not lie a multiple of their size apart, as a complex component of a "
          "derived type may not; copy it to an array of its own");
    }
    array.shape[dim] = from.extent > 0 ? from.extent : 0;
    array.strides[dim] = from.sm / unit;
  }
  if (is_text) {
    array.shape[x->rank] = (int64_t)x->elem_len;
    array.strides[x->rank] = 1;
  }
  return array;
}

static const char* const bad_sample_dim =
    "sample_dim must be one of its dimensions, counted from 1 or back from -1, or "
    "cohort_one_sample";

Wrapped cohort_f08_array(Descriptor x, const int* sample_dim, const int* device,
                         void* const* stream) {
  Wrapped wrapped = {wrapped_mark, {array_of(x), OPTIONAL(sample_dim, 0)}};
  cohort_array* const array = &wrapped.samples.array;
  array->device = OPTIONAL(device, array->device);
  array->stream = OPTIONAL(stream, array->stream);
  if (sample_dim && *sample_dim == 0) *array = unusable(bad_sample_dim);
  return wrapped;
}

/* Many calls take one array or a list of type(cohort_array). These two treat both as a list. */

static int count_of(Descriptor arrays) {
  return !arrays ? 0 : is_wrapped(arrays) ? (int)length_of(arrays) : 1;
}

static cohort_samples item_of(Descriptor arrays, int index) {
  if (is_wrapped(arrays)) return ((const Wrapped*)element_of(arrays, index))->samples;
  const cohort_samples item = {array_of(arrays), 0};
  return item;
}

static cohort_array* list_of(Descriptor arrays) {
  const int count = count_of(arrays);
  cohort_array* const list = (cohort_array*)allocate(count, sizeof *list);
  for (int i = 0; i < count; ++i) list[i] = item_of(arrays, i).array;
  return list;
}

/* `call` may use `list` and `count`. */
#define FINISH_WITH_LIST(arrays, call)        \
  cohort_array* const list = list_of(arrays); \
  const int count = count_of(arrays);         \
  FINISH(call);                               \
  free(list)

/* A copy to be freed. */
static int* integers_of(Descriptor list) {
  int* const copy = (int*)allocate(length_of(list), sizeof *copy);
  for (CFI_index_t i = 0; i < length_of(list); ++i) copy[i] = *(const int*)element_of(list, i);
  return copy;
}

/* ---- Handles, the runtime and groups ---- */

static bool is_handle(Descriptor x) {
  return x->rank == 0 && x->type == CFI_type_struct && x->elem_len == sizeof(void*);
}

void cohort_f08_destroy(Descriptor handle, OUTCOME) {
  if (!is_handle(handle)) {
    report(COHORT_ERROR_HANDLE, "cohort_destroy: the argument is not one handle", stat, errmsg);
    return;
  }
  void** const pointer = (void**)handle->base_addr;
  const cohort_status status = cohort_destroy(*pointer);
  if (status == COHORT_OK) *pointer = NULL;
  FINISH(status);
}

/* By the MPI standard, type(MPI_Comm) holds one integer and nothing else. */
static bool check_comm(Descriptor comm, OUTCOME) {
  const bool fits = comm->rank == 0 && comm->elem_len == sizeof(MPI_Fint) &&
                    (comm->type == CFI_type_struct || is_integer(comm->type));
  if (!fits) {
    report(COHORT_ERROR_ARGUMENT, "cohort_f08: comm must be a type(MPI_Comm) or MPI's integer",
           stat, errmsg);
  }
  return fits;
}

static bool read_comm(Descriptor from, MPI_Comm* comm, OUTCOME) {
  if (!check_comm(from, stat, errmsg)) return false;
  const cohort_status status = cohort_comm_from_fortran(*(const MPI_Fint*)from->base_addr, comm);
  FINISH(status);
  return status == COHORT_OK;
}

/* The module's options have C's layout, but cannot set their own size. */
#define SIZED(type, options)           \
  type sized_options;                  \
  if (options) {                       \
    sized_options = *options;          \
    sized_options.size = sizeof(type); \
    options = &sized_options;          \
  }

void cohort_f08_runtime_create(Descriptor comm, cohort_runtime** runtime,
                               const cohort_runtime_options* options, OUTCOME) {
  SIZED(cohort_runtime_options, options)
  *runtime = NULL;
  MPI_Comm c_comm;
  if (read_comm(comm, &c_comm, stat, errmsg)) {
    FINISH(cohort_runtime_create(c_comm, options, runtime));
  }
}

void cohort_f08_runtime_start(cohort_runtime** runtime, const cohort_runtime_options* options,
                              OUTCOME) {
  SIZED(cohort_runtime_options, options)
  FINISH(cohort_runtime_start(options, runtime));
}

void cohort_f08_runtime_world(cohort_runtime** runtime, cohort_group** group, OUTCOME) {
  FINISH(cohort_runtime_world(*runtime, group));
}

void cohort_f08_runtime_group(cohort_runtime** runtime, Descriptor comm, cohort_group** group,
                              OUTCOME) {
  *group = NULL;
  MPI_Comm c_comm;
  if (read_comm(comm, &c_comm, stat, errmsg)) FINISH(cohort_runtime_group(*runtime, c_comm, group));
}

void cohort_f08_cuda_set_device(const int* ordinal, OUTCOME) {
  FINISH(cohort_cuda_set_device(*ordinal));
}

#define QUESTION(result, name, handle_type)                 \
  result cohort_f08_##name(handle_type** handle, OUTCOME) { \
    result answer = -1;                                     \
    FINISH(cohort_##name(*handle, &answer));                \
    return answer;                                          \
  }
QUESTION(int, group_rank, cohort_group)
QUESTION(int, group_size, cohort_group)
QUESTION(int, group_local_rank, cohort_group)
QUESTION(int, group_local_size, cohort_group)

int cohort_f08_group_translate(cohort_group** group, const int* rank, cohort_group** other,
                               OUTCOME) {
  int translated = -1;
  FINISH(cohort_group_translate(*group, *rank, *other, &translated));
  return translated;
}

void cohort_f08_group_split(cohort_group** group, const int* color, const int* key,
                            cohort_group** part, OUTCOME) {
  FINISH(cohort_group_split(*group, *color, *key, part));
}

void cohort_f08_group_subgroup(cohort_group** group, Descriptor ranks, cohort_group** part,
                               OUTCOME) {
  int* const list = integers_of(ranks);
  FINISH(cohort_group_subgroup(*group, list, (int)length_of(ranks), part));
  free(list);
}

void cohort_f08_group_duplicate(cohort_group** group, cohort_group** copy, OUTCOME) {
  FINISH(cohort_group_duplicate(*group, copy));
}

void cohort_f08_group_mpi_comm(cohort_group** group, Descriptor comm, OUTCOME) {
  if (!check_comm(comm, stat, errmsg)) return;
  MPI_Comm c_comm;
  const cohort_status status = cohort_group_mpi_comm(*group, &c_comm);
  FINISH(status != COHORT_OK ? status : cohort_comm_to_fortran(c_comm, (MPI_Fint*)comm->base_addr));
}

/* ---- Collectives ---- */

#define ENDING cohort_future **future, OUTCOME

void cohort_f08_barrier(cohort_group** group, ENDING) { FINISH(cohort_barrier(*group, future)); }

void cohort_f08_broadcast(cohort_group** group, Descriptor data, const int* root, ENDING) {
  FINISH(cohort_broadcast(*group, array_of(data), *root, future));
}

void cohort_f08_all_reduce(cohort_group** group, Descriptor data, const int* op, ENDING) {
  FINISH(cohort_all_reduce(*group, array_of(data), OPTIONAL(op, COHORT_SUM), future));
}

void cohort_f08_reduce(cohort_group** group, Descriptor data, const int* root, const int* op,
                       ENDING) {
  FINISH(cohort_reduce(*group, array_of(data), *root, OPTIONAL(op, COHORT_SUM), future));
}

void cohort_f08_broadcast_coalesced(cohort_group** group, Descriptor arrays, const int* root,
                                    const int* bucket_bytes, ENDING) {
  FINISH_WITH_LIST(arrays, cohort_broadcast_coalesced(*group, list, count, *root,
                                                      OPTIONAL(bucket_bytes, 0), future));
}

void cohort_f08_all_reduce_coalesced(cohort_group** group, Descriptor arrays, const int* op,
                                     const int* bucket_bytes, ENDING) {
  FINISH_WITH_LIST(arrays,
                   cohort_all_reduce_coalesced(*group, list, count, OPTIONAL(op, COHORT_SUM),
                                               OPTIONAL(bucket_bytes, 0), future));
}

void cohort_f08_all_gather(cohort_group** group, Descriptor input, Descriptor output, ENDING) {
  FINISH(cohort_all_gather(*group, array_of(input), array_of(output), future));
}

void cohort_f08_all_gatherv(cohort_group** group, Descriptor input, Descriptor output,
                            Descriptor counts, ENDING) {
  FINISH(cohort_all_gatherv(*group, array_of(input), array_of(output), array_of(counts), future));
}

void cohort_f08_gather(cohort_group** group, Descriptor input, Descriptor output, const int* root,
                       ENDING) {
  FINISH(cohort_gather(*group, array_of(input), array_of(output), *root, future));
}

void cohort_f08_gatherv(cohort_group** group, Descriptor input, Descriptor output,
                        Descriptor counts, const int* root, ENDING) {
  FINISH(
      cohort_gatherv(*group, array_of(input), array_of(output), array_of(counts), *root, future));
}

void cohort_f08_scatter(cohort_group** group, Descriptor input, Descriptor output, const int* root,
                        ENDING) {
  FINISH(cohort_scatter(*group, array_of(input), array_of(output), *root, future));
}

void cohort_f08_scatterv(cohort_group** group, Descriptor input, Descriptor output,
                         Descriptor counts, const int* root, ENDING) {
  FINISH(
      cohort_scatterv(*group, array_of(input), array_of(output), array_of(counts), *root, future));
}

void cohort_f08_reduce_scatter(cohort_group** group, Descriptor input, Descriptor output,
                               const int* op, ENDING) {
  FINISH(cohort_reduce_scatter(*group, array_of(input), array_of(output), OPTIONAL(op, COHORT_SUM),
                               future));
}

void cohort_f08_reduce_scatterv(cohort_group** group, Descriptor input, Descriptor output,
                                Descriptor counts, const int* op, ENDING) {
  FINISH(cohort_reduce_scatterv(*group, array_of(input), array_of(output), array_of(counts),
                                OPTIONAL(op, COHORT_SUM), future));
}

void cohort_f08_all_to_all(cohort_group** group, Descriptor input, Descriptor output, ENDING) {
  FINISH(cohort_all_to_all(*group, array_of(input), array_of(output), future));
}

void cohort_f08_all_to_allv(cohort_group** group, Descriptor input, Descriptor output,
                            Descriptor send_counts, Descriptor recv_counts, ENDING) {
  FINISH(cohort_all_to_allv(*group, array_of(input), array_of(output), array_of(send_counts),
                            array_of(recv_counts), future));
}

void cohort_f08_send(cohort_group** group, Descriptor data, const int* destination, const int* tag,
                     ENDING) {
  FINISH(cohort_send(*group, array_of(data), *destination, OPTIONAL(tag, 0), future));
}

void cohort_f08_recv(cohort_group** group, Descriptor data, const int* source, const int* tag,
                     int* sender, ENDING) {
  FINISH(cohort_recv(*group, array_of(data), *source, OPTIONAL(tag, 0), sender, future));
}

void cohort_f08_wait(cohort_future** future, int* sender, OUTCOME) {
  const cohort_status status = cohort_wait(*future, sender);
  *future = NULL;
  FINISH(status);
}

void cohort_f08_poll(OUTCOME) { FINISH(cohort_poll()); }

void cohort_f08_allocate_shared(cohort_group** group, Descriptor mold, const int64_t* count,
                                void** data, cohort_memory** memory, OUTCOME) {
  /* Strings count as bytes. A product that is too large is refused as INT64_MAX. */
  const int64_t each = mold->type == CFI_type_char ? (int64_t)mold->elem_len : 1;
  const bool fits = each == 0 || *count <= INT64_MAX / each;
  const int64_t total = *count < 0 ? *count : fits ? *count * each : INT64_MAX;
  FINISH(cohort_allocate_shared(*group, dtype_of(mold), total, data, memory));
}

/* ---- The reducer and optimizers ---- */

void cohort_f08_reducer_create(cohort_group** group, Descriptor gradients, cohort_reducer** reducer,
                               const cohort_reducer_options* options, OUTCOME) {
  SIZED(cohort_reducer_options, options)
  FINISH_WITH_LIST(gradients, cohort_reducer_create(*group, list, count, options, reducer));
}

void cohort_f08_reducer_gradient(cohort_reducer** reducer, const int* index, void** data, OUTCOME) {
  cohort_array gradient = cohort_no_array();
  FINISH(cohort_reducer_gradient(*reducer, (int64_t)*index - 1, &gradient));
  *data = gradient.data;
}

void cohort_f08_reducer_begin(cohort_reducer** reducer, const int* sample_count, OUTCOME) {
  FINISH(cohort_reducer_begin(*reducer, OPTIONAL(sample_count, COHORT_UNCOUNTED)));
}

void cohort_f08_reducer_begin_local(cohort_reducer** reducer, const int* sample_count, OUTCOME) {
  FINISH(cohort_reducer_begin_local(*reducer, OPTIONAL(sample_count, COHORT_UNCOUNTED)));
}

void cohort_f08_reducer_submit(cohort_reducer** reducer, const int* index, OUTCOME) {
  FINISH(cohort_reducer_submit(*reducer, (int64_t)*index - 1));
}

void cohort_f08_reducer_finish(cohort_reducer** reducer, OUTCOME) {
  FINISH(cohort_reducer_finish(*reducer));
}

void cohort_f08_reducer_fail(cohort_reducer** reducer, Descriptor reason, OUTCOME) {
  FINISH_WITH_TEXT(reason, cohort_reducer_fail(*reducer, text));
}

#define OPTIMIZER(name)                                                                    \
  void cohort_f08_##name##_create(Descriptor parameters, cohort_optimizer** optimizer,     \
                                  const cohort_##name##_options* options, OUTCOME) {       \
    SIZED(cohort_##name##_options, options)                                                \
    FINISH_WITH_LIST(parameters, cohort_##name##_create(list, count, options, optimizer)); \
  }
OPTIMIZER(sgd)
OPTIMIZER(adam)
OPTIMIZER(adamw)
OPTIMIZER(adagrad)

void cohort_f08_optimizer_step(cohort_optimizer** optimizer, Descriptor gradients, OUTCOME) {
  FINISH_WITH_LIST(gradients, cohort_optimizer_step(*optimizer, list, count));
}

QUESTION(double, optimizer_lr, cohort_optimizer)

void cohort_f08_optimizer_set_lr(cohort_optimizer** optimizer, const double* lr, OUTCOME) {
  FINISH(cohort_optimizer_set_lr(*optimizer, *lr));
}

void cohort_f08_clip_grad_norm(Descriptor gradients, const double* max_norm, double* norm,
                               OUTCOME) {
  FINISH_WITH_LIST(gradients, cohort_clip_grad_norm(list, count, *max_norm, norm));
}

/* ---- Checkpoints and the stop request ---- */

void cohort_f08_checkpointer_create(cohort_group** group, Descriptor directory,
                                    cohort_checkpointer** checkpointer,
                                    const cohort_checkpointer_options* options, OUTCOME) {
  SIZED(cohort_checkpointer_options, options)
  FINISH_WITH_TEXT(directory, cohort_checkpointer_create(*group, text, options, checkpointer));
}

void cohort_f08_checkpointer_add_array(cohort_checkpointer** checkpointer, Descriptor name,
                                       Descriptor array, const int* scope, OUTCOME) {
  FINISH_WITH_TEXT(name, cohort_checkpointer_add_array(*checkpointer, text, array_of(array),
                                                       OPTIONAL(scope, COHORT_REPLICATED)));
}

void cohort_f08_checkpointer_add_optimizer(cohort_checkpointer** checkpointer, Descriptor name,
                                           cohort_optimizer** optimizer, const int* scope,
                                           OUTCOME) {
  FINISH_WITH_TEXT(name, cohort_checkpointer_add_optimizer(*checkpointer, text, *optimizer,
                                                           OPTIONAL(scope, COHORT_REPLICATED)));
}

void cohort_f08_checkpointer_add_reducer(cohort_checkpointer** checkpointer, Descriptor name,
                                         cohort_reducer** reducer, const int* scope, OUTCOME) {
  FINISH_WITH_TEXT(name, cohort_checkpointer_add_reducer(*checkpointer, text, *reducer,
                                                         OPTIONAL(scope, COHORT_REPLICATED)));
}

/* The calls that take a handle and a path or tag. */
#define BY_NAME(name, handle_type)                                           \
  void cohort_f08_##name(handle_type** handle, Descriptor string, OUTCOME) { \
    FINISH_WITH_TEXT(string, cohort_##name(*handle, text));                  \
  }
BY_NAME(checkpointer_save, cohort_checkpointer)
BY_NAME(checkpointer_load, cohort_checkpointer)
BY_NAME(checkpointer_pin, cohort_checkpointer)
BY_NAME(checkpointer_unpin, cohort_checkpointer)
BY_NAME(checkpointer_remove, cohort_checkpointer)

void cohort_f08_stop_create(cohort_stop** request, Descriptor signals, OUTCOME) {
  /* The module's constants count down from -1, since the real numbers differ between systems. */
  const int named[] = {SIGUSR1, SIGUSR2, SIGTERM, SIGINT};
  const int count = signals ? (int)length_of(signals) : 0;
  int* const list = signals ? integers_of(signals) : NULL;
  for (int i = 0; i < count; ++i) {
    if (list[i] < 0 && list[i] >= -4) list[i] = named[-1 - list[i]];
  }
  FINISH(cohort_stop_create(list, count, request));
  free(list);
}

void cohort_f08_stop_raise(cohort_stop** request, OUTCOME) { FINISH(cohort_stop_raise(*request)); }
void cohort_f08_stop_reset(cohort_stop** request, OUTCOME) { FINISH(cohort_stop_reset(*request)); }

/* ---- Trainer and predictor ---- */

typedef struct Fields {
  cohort_samples* list;
  int count;
  cohort_samples on_stack[32];
} Fields;

static void open_fields(Fields* fields, Descriptor arrays, int sample_dim) {
  fields->count = count_of(arrays);
  fields->list = fields->on_stack;
  if ((size_t)fields->count > sizeof fields->on_stack / sizeof *fields->list) {
    fields->list = (cohort_samples*)allocate(fields->count, sizeof *fields->list);
  }
  for (int i = 0; i < fields->count; ++i) {
    cohort_samples* const field = &fields->list[i];
    *field = item_of(arrays, i);
    const int dim = field->sample_dim != 0 ? field->sample_dim : sample_dim;
    if (dim == -INT32_MAX) {
      field->sample_dim = COHORT_ONE_SAMPLE;
    } else if (dim != 0 && dim <= field->array.ndim && dim >= -field->array.ndim) {
      field->sample_dim = dim > 0 ? -dim : -dim - 1;
    } else if (!field->array.problem) {
      field->array.problem = bad_sample_dim;
    }
  }
}

static void close_fields(const Fields* fields) {
  if (fields->list != fields->on_stack) free(fields->list);
}

/* `call` may use FIELDS for the two lists and their lengths. */
#define FINISH_WITH_FIELDS(first, second, call) \
  Fields a, b;                                  \
  open_fields(&a, first, *sample_dim);          \
  open_fields(&b, second, *sample_dim);         \
  FINISH(call);                                 \
  close_fields(&a);                             \
  close_fields(&b)
#define FIELDS a.list, a.count, b.list, b.count

void cohort_f08_trainer_create(Descriptor comm, Descriptor description, cohort_trainer** trainer,
                               OUTCOME) {
  *trainer = NULL;
  MPI_Comm c_comm;
  if (is_handle(comm)) {
    const cohort_group* const group = *(cohort_group**)comm->base_addr;
    FINISH_WITH_TEXT(description, cohort_trainer_create_in_group(group, text, trainer));
  } else if (read_comm(comm, &c_comm, stat, errmsg)) {
    FINISH_WITH_TEXT(description, cohort_trainer_create(c_comm, text, trainer));
  }
}

void cohort_f08_trainer_fit_standardization(cohort_trainer** trainer, Descriptor inputs,
                                            Descriptor targets, const int* sample_dim, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, targets, cohort_trainer_fit_standardization(*trainer, FIELDS));
}

void cohort_f08_trainer_train(cohort_trainer** trainer, Descriptor inputs, Descriptor targets,
                              const int* sample_dim, double* loss, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, targets, cohort_trainer_train(*trainer, FIELDS, loss));
}

void cohort_f08_trainer_evaluate(cohort_trainer** trainer, Descriptor inputs, Descriptor targets,
                                 const int* sample_dim, double* loss, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, targets, cohort_trainer_evaluate(*trainer, FIELDS, loss));
}

void cohort_f08_trainer_train_with_gradient(cohort_trainer** trainer, Descriptor inputs,
                                            Descriptor output_gradients, const int* sample_dim,
                                            OUTCOME) {
  FINISH_WITH_FIELDS(inputs, output_gradients,
                     cohort_trainer_train_with_gradient(*trainer, FIELDS));
}

void cohort_f08_trainer_predict(cohort_trainer** trainer, Descriptor inputs, Descriptor outputs,
                                const int* sample_dim, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, outputs, cohort_trainer_predict(*trainer, FIELDS));
}

void cohort_f08_trainer_set_lr(cohort_trainer** trainer, const double* lr, OUTCOME) {
  FINISH(cohort_trainer_set_lr(*trainer, *lr));
}

QUESTION(double, trainer_lr, cohort_trainer)
QUESTION(int64_t, trainer_step_count, cohort_trainer)
BY_NAME(trainer_save, cohort_trainer)
BY_NAME(trainer_load, cohort_trainer)

void cohort_f08_trainer_publish(cohort_trainer** trainer, cohort_group** group, const int* root,
                                OUTCOME) {
  FINISH(cohort_trainer_publish(*trainer, *group, *root));
}

void cohort_f08_predictor_create(cohort_predictor** predictor, Descriptor path,
                                 const cohort_predictor_options* options, OUTCOME) {
  if (path && !is_string(path)) {
    *predictor = NULL;
    report(COHORT_ERROR_ARGUMENT,
           "cohort_predictor_create: path is not one string; without a path, write options=", stat,
           errmsg);
    return;
  }
  SIZED(cohort_predictor_options, options)
  FINISH_WITH_TEXT(path, cohort_predictor_create(text, options, predictor));
}

void cohort_f08_predictor_predict(cohort_predictor** predictor, Descriptor inputs,
                                  Descriptor outputs, const int* sample_dim, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, outputs, cohort_predictor_predict(*predictor, FIELDS));
}

void cohort_f08_predictor_predict_with_gradient(cohort_predictor** predictor, Descriptor inputs,
                                                Descriptor outputs, Descriptor output_gradients,
                                                Descriptor input_gradients, const int* sample_dim,
                                                OUTCOME) {
  Fields seeds, results;
  open_fields(&seeds, output_gradients, *sample_dim);
  open_fields(&results, input_gradients, *sample_dim);
  FINISH_WITH_FIELDS(inputs, outputs,
                     cohort_predictor_predict_with_gradient(
                         *predictor, FIELDS, seeds.list, seeds.count, results.list, results.count));
  close_fields(&seeds);
  close_fields(&results);
}

QUESTION(int64_t, predictor_step_count, cohort_predictor)
BY_NAME(predictor_load, cohort_predictor)

void cohort_f08_predictor_update(cohort_predictor** predictor, cohort_trainer** trainer, OUTCOME) {
  FINISH(cohort_predictor_update(*predictor, *trainer));
}

void cohort_f08_predictor_receive(cohort_predictor** predictor, cohort_group** group,
                                  const int* root, OUTCOME) {
  FINISH(cohort_predictor_receive(*predictor, *group, *root));
}

#ifdef __cplusplus
}
#endif
