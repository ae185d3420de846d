/* The bodies of the procedures that cohort_f08.f90 declares bind(C). Compile it as C99 or as C++,
 * with the ISO_Fortran_binding.h of the Fortran compiler: each has its own.
 *
 * They are in C because only C can read the type and strides of a type(*) array.
 */

/* For SIGUSR1 under a strict standard. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include <cohort/cohort.h>

#include <signal.h>
#include <stddef.h>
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

static void assign(void* string, size_t size, const char* text) {
  const size_t length = strlen(text);
  memset(string, ' ', size);
  memcpy(string, text, length < size ? length : size);
}

static void report(cohort_status status, const char* message, OUTCOME) {
  if (!stat) cohort_abort(message);
  *stat = status;
  if (errmsg && is_string(errmsg)) assign(errmsg->base_addr, errmsg->elem_len, message);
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

/* The module describes each array argument in a Wrapped too. Unless the argument is itself a
 * type(cohort_array), the mark is one of these. A list's stride is in bytes. */
enum { MARK_ABSENT, MARK_PLAIN, MARK_TEMPORARY, MARK_UNSURE_LENGTH, MARK_LIST };
typedef const Wrapped* Operand;

/* These three are the module's. */
enum { AS_ARRAY, AS_KEPT, AS_MOLD, AS_BYTES, AS_PLAIN_PARENT };
enum { DTYPE_TEXT = -1, DTYPE_LIST = -2 };
typedef struct Facts {
  int64_t dtype;
  int64_t bits;
  int64_t is_temporary;
  int64_t has_dynamic_type;
  int64_t span;
  int64_t strides[COHORT_MAX_DIMS];
} Facts;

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
  if (x->type == CFI_type_char) return DTYPE_TEXT;
  if (!is_integer(x->type)) return 0;
  switch (x->elem_len) {
    case 1: return COHORT_INT8;
    case 2: return COHORT_INT16;
    case 4: return COHORT_INT32;
    case 8: return COHORT_INT64;
    default: return 0;
  }
}

static int64_t size_of(cohort_dtype dtype) {
  switch (dtype) {
    case COHORT_COMPLEX128: return 16;
    case COHORT_COMPLEX64:
    case COHORT_FLOAT64:
    case COHORT_INT64: return 8;
    case COHORT_FLOAT32:
    case COHORT_INT32: return 4;
    case COHORT_INT16: return 2;
    default: return 1;
  }
}

static cohort_dtype declared_dtype(Descriptor x, const Facts* facts) {
  return facts->dtype != 0 ? (cohort_dtype)facts->dtype : dtype_of(x);
}

/* gfortran describes a polymorphic array by its declared type, which may be the smaller, and a
 * component of derived type by the enclosing one. */
static int64_t element_bytes(Descriptor x, const Facts* facts) {
  const int64_t described = (int64_t)x->elem_len;
  if (facts->bits < 0 || (facts->dtype == 0 && described > facts->bits / 8)) return described;
  return facts->bits / 8;
}

static int64_t element_count(const cohort_array* array) {
  int64_t count = 1;
  for (int dim = 0; dim < array->ndim; ++dim) count *= array->shape[dim];
  return count;
}

#define USE_COMPONENT "pass cohort_component(cells, cells(1)%mass) for cells%mass"

/* Of the compilers' headers, only gfortran's has this. */
#ifdef CFI_type_kind_shift

/* What gfortran has passed to procedures without bind(C) since version 8. */
typedef struct GfortranArray {
  void* data;
  ptrdiff_t offset;
  size_t element_bytes;
  int version;
  signed char rank, type;
  short attribute;
  ptrdiff_t span;
  struct {
    ptrdiff_t stride, lower, upper;
  } dim[CFI_MAX_RANK];
} GfortranArray;

static void examine(const GfortranArray* x, Facts* facts) {
  if (x->rank == 0 || x->rank > COHORT_MAX_DIMS) return;
  /* A variable arrives with lower bounds of 1, and a copy made for the call with 0. */
  facts->is_temporary = x->dim[0].lower == 0;
  facts->span = x->span;
  for (int dim = 0; dim < x->rank; ++dim) facts->strides[dim] = x->dim[dim].stride;
}

/* gfortran multiplies strides by the span, which `x = reshape(...)` leaves unset. */
static int64_t byte_stride(Descriptor x, const Facts* facts, int dim) {
  return facts->strides[dim] * element_bytes(x, facts);
}

/* A span that could be the size of a derived type marks a pointer to a component. A section of one
 * looks the same and has a wrong address, and an unset span may look so by chance. */
static const char* compiler_fault(Descriptor x, const Facts* facts, int role) {
  const int64_t size = element_bytes(x, facts);
  const cohort_dtype dtype = declared_dtype(x, facts);
  /* It copies a string component, and gives a pointer argument the enclosing elements. */
  const bool is_enclosing = x->type == CFI_type_struct || (int64_t)x->elem_len != size;
  if (role == AS_KEPT && (dtype == DTYPE_TEXT ? facts->is_temporary : is_enclosing)) {
    return "gfortran gives a wrong address for a component that must outlive the call; "  //
        USE_COMPONENT;
  }
  /* It never sets the span of a derived type that it passes as class(*). */
  if (role == AS_BYTES && x->type == CFI_type_struct) return NULL;
  const bool is_spaced = facts->span > size && facts->span <= INT32_MAX;
  if (role == AS_PLAIN_PARENT && (is_spaced || facts->is_temporary || dtype == DTYPE_TEXT)) {
    return "gfortran describes the first argument of cohort_component unreliably. If that is a "
           "component or a pointer to one, pass the array that holds it. Otherwise name the last "
           "element too, as in cohort_component(cells, cells(1)%mass, cells(n)%mass)";
  }
  const bool is_complex = dtype == COHORT_COMPLEX64 || dtype == COHORT_COMPLEX128;
  const int64_t alignment = size_of(dtype) / (is_complex ? 2 : 1);
  if (is_spaced && facts->span % alignment == 0) {
    return "gfortran describes it unreliably. If it is a pointer to a component, " USE_COMPONENT
           ". If it was allocated by an assignment such as x = reshape(...), allocate it first";
  }
  return NULL;
}

/* To type(*), it passes a substring with the length of the whole, and some strings with none. */
static const bool misstates_lengths = true;

#else

static const bool misstates_lengths = false;

#if CFI_VERSION >> 16 == 0x8086

/* What ifx passes for class(*). The dimensions are followed by the address of the type. */
typedef struct IntelArray {
  intptr_t data, element_bytes, offset, flags, rank, reserved, rest[3 * CFI_MAX_RANK + 1];
} IntelArray;

/* It passes an assumed-rank dummy on without a type, and `select type` would crash on that. */
static void examine(const IntelArray* x, Facts* facts) {
  facts->has_dynamic_type = x->rest[3 * x->rank] != 0;
}

#else

static void examine(const void* x, Facts* facts) { (void)x, (void)facts; }

#endif

static int64_t byte_stride(Descriptor x, const Facts* facts, int dim) {
  (void)facts;
  return x->dim[dim].sm;
}

static const char* compiler_fault(Descriptor x, const Facts* facts, int role) {
  (void)x, (void)facts, (void)role;
  return NULL;
}

#endif

typedef void (*Procedure)(void);
Procedure cohort_f08_examiner(void) { return (Procedure)examine; }

/* This function and the next return the problem with an array, or NULL. */

/* Turns the strides of the first `rank` dimensions from bytes into elements. */
static const char* count_in_elements(cohort_array* array, int64_t rank) {
  const int64_t unit = size_of(array->dtype);
  for (int dim = 0; dim < rank; ++dim) {
    if (array->shape[dim] > 1 && array->strides[dim] % unit != 0) {
      return "its elements do not lie a multiple of their size apart, as a complex component of a "
             "derived type may not; copy it to an array of its own";
    }
    array->strides[dim] /= unit;
  }
  return NULL;
}

/* The dimensions are reversed, so that Fortran's order of elements is C's. Text has one more. */
static const char* describe(Descriptor x, const Facts* facts, int role, cohort_array* array) {
  if (x->version != (int)CFI_VERSION) {
    return "cohort_f08_glue.c was built with another compiler's ISO_Fortran_binding.h";
  }
  const int rank = role == AS_MOLD ? 0 : x->rank;
  if (rank > 0 && x->dim[rank - 1].extent == -1) {
    return "it is an assumed-size array, whose last extent is unknown; pass a section such as "
           "x(:, 1:n). If it is an empty x(k:k-2), which gfortran describes alike, pass x(k:k-1)";
  }
  const cohort_dtype dtype = declared_dtype(x, facts);
  const bool as_bytes = dtype == DTYPE_TEXT || role >= AS_BYTES;
  if (dtype <= 0 && !as_bytes) {
    return "its type is not supported; pass integers, logicals, characters, or real or complex "
           "numbers of single or double precision, and a derived type component by component. With "
           "gfortran, pass a string expression as [text]. With ifx, pass an assumed-rank dummy "
           "inside select rank";
  }
  array->data = x->base_addr;
  array->dtype = as_bytes ? COHORT_INT8 : dtype;
  array->ndim = rank + as_bytes;
  if (array->ndim > COHORT_MAX_DIMS) return NULL;
  if (as_bytes) {
    array->shape[rank] = element_bytes(x, facts);
    array->strides[rank] = 1;
  }
  if (rank == 0) return NULL;
  for (int dim = 0; dim < rank; ++dim) {
    const CFI_index_t extent = x->dim[rank - 1 - dim].extent;
    array->shape[dim] = extent > 0 ? extent : 0;
    array->strides[dim] = byte_stride(x, facts, rank - 1 - dim);
  }
  const char* const fault = compiler_fault(x, facts, role);
  return fault && element_count(array) > 0 ? fault : count_in_elements(array, rank);
}

static bool is_wrapped(Descriptor x, const Facts* facts) {
  if (facts->dtype != 0) return facts->dtype == DTYPE_LIST && x->rank <= 1;
  return x->type == CFI_type_struct && x->elem_len == sizeof(Wrapped) && x->rank <= 1 &&
         ((x->rank == 1 && x->dim[0].extent <= 0) ||
          (x->base_addr && ((const Wrapped*)x->base_addr)->mark == wrapped_mark));
}

void cohort_f08_operand(Descriptor x, const Facts* facts, int role, Wrapped* operand) {
  static const Wrapped plain = {MARK_PLAIN, {{NULL, 0, COHORT_CPU, NULL, 0, {0}, {0}, NULL}, 0}};
  *operand = plain;
  cohort_array* const array = &operand->samples.array;
  const char* problem = NULL;
  if (role >= AS_BYTES || !is_wrapped(x, facts)) {
    if (facts->is_temporary) operand->mark = MARK_TEMPORARY;
    if (misstates_lengths && facts->bits < 0 && is_string(x)) operand->mark = MARK_UNSURE_LENGTH;
    problem = describe(x, facts, role, array);
  } else if (x->rank == 0) {
    *operand = *(const Wrapped*)x->base_addr;
  } else {
    problem = x->dim[0].extent > 1 ? compiler_fault(x, facts, role) : NULL;
    if (!problem) operand->mark = MARK_LIST;
    array->data = x->base_addr;
    array->shape[0] = x->dim[0].extent > 0 ? x->dim[0].extent : 0;
    array->strides[0] = byte_stride(x, facts, 0);
  }
  if (problem) *array = unusable(problem);
}

static cohort_array array_of(Operand x) {
  if (x->mark == MARK_LIST) return unusable("it is a list of arrays, but this call takes one");
  return x->samples.array;
}

/* Whether all of `part` is within the `size` bytes from `start` on. */
static bool lies_within(const cohort_array* part, const void* start, int64_t size) {
  if (element_count(part) == 0) return true;
  const int64_t unit = size_of(part->dtype);
  int64_t begin = (int64_t)((uintptr_t)part->data - (uintptr_t)start);
  int64_t end = begin + unit;
  for (int dim = 0; dim < part->ndim; ++dim) {
    const int64_t reach = (part->shape[dim] - 1) * part->strides[dim] * unit;
    *(reach < 0 ? &begin : &end) += reach;
  }
  return begin >= 0 && end <= size;
}

/* How many bytes the last element of `whole` lies after its first. */
static int64_t offset_of_last(const cohort_array* whole) {
  int64_t offset = 0;
  for (int dim = 0; dim < whole->ndim - 1; ++dim) {
    offset += (whole->shape[dim] - 1) * whole->strides[dim];
  }
  return offset;
}

/* `whole` is described as bytes, so its last dimension is one element. */
static cohort_array component_of(cohort_array whole, cohort_array first, Operand last) {
  if (whole.problem || whole.ndim > COHORT_MAX_DIMS) return whole;
  if (first.problem || first.ndim > COHORT_MAX_DIMS) return first;
  const int64_t rank = whole.ndim - 1;
  if (element_count(&whole) > 0 && !lies_within(&first, whole.data, whole.shape[rank])) {
    return unusable(
        "the second argument of cohort_component must be a part of the first element of the "
        "first, as in cohort_component(cells(2:), cells(2)%mass)");
  }
  /* To class(*), gfortran passes a pointer to a component as if its elements were adjacent. */
  if (last && element_count(&whole) > 0 && element_count(&first) > 0 &&
      (uintptr_t)last->samples.array.data != (uintptr_t)first.data + offset_of_last(&whole)) {
    return unusable(
        "the third argument of cohort_component must be the same part of the last element, as in "
        "cohort_component(cells, cells(1)%mass, cells(n)%mass). With gfortran, the first must not "
        "be a pointer to a component; pass the array that it points into");
  }
  whole.data = first.data;
  whole.dtype = first.dtype;
  whole.ndim = rank + first.ndim;
  if (whole.ndim > COHORT_MAX_DIMS) return whole;
  for (int dim = 0; dim < first.ndim; ++dim) {
    whole.shape[rank + dim] = first.shape[dim];
    whole.strides[rank + dim] = first.strides[dim];
  }
  const char* const problem = count_in_elements(&whole, rank);
  return problem ? unusable(problem) : whole;
}

Wrapped cohort_f08_component(Operand whole, Operand first, Operand last) {
  const Wrapped component = {MARK_PLAIN, {component_of(array_of(whole), array_of(first), last), 0}};
  return component;
}

static const char* const bad_sample_dim =
    "sample_dim must be one of its dimensions, counted from 1 or back from -1, or "
    "cohort_one_sample";

Wrapped cohort_f08_array(Operand x, const int* sample_dim, const int* device, void* const* stream) {
  Wrapped wrapped = {wrapped_mark, {array_of(x), OPTIONAL(sample_dim, x->samples.sample_dim)}};
  cohort_array* const array = &wrapped.samples.array;
  array->device = OPTIONAL(device, array->device);
  array->stream = OPTIONAL(stream, array->stream);
  if (sample_dim && *sample_dim == 0) *array = unusable(bad_sample_dim);
  return wrapped;
}

/* Many calls take one array or a list of type(cohort_array). These two treat both as a list. */

static int count_of(Operand arrays) {
  return arrays->mark == MARK_LIST ? (int)arrays->samples.array.shape[0]
                                   : arrays->mark != MARK_ABSENT;
}

static cohort_samples item_of(Operand arrays, int index) {
  if (arrays->mark != MARK_LIST) return arrays->samples;
  const cohort_array* const list = &arrays->samples.array;
  return ((const Wrapped*)((const char*)list->data + index * list->strides[0]))->samples;
}

static cohort_array* list_of(Operand arrays) {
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

/* ---- Futures ---- */

/* The module's type(cohort_future). */
typedef struct Future {
  cohort_future* handle;
  void* input_copy;
} Future;

static cohort_future** handle_of(Future* future) { return future ? &future->handle : NULL; }

/* For a future whose operation has ended or never began. */
static void clear(Future* future) {
  free(future->input_copy);
  future->handle = NULL;
  future->input_copy = NULL;
}

/* Copies the dimensions from `dim` on, and returns the end of what it has written. */
static char* pack(char* to, const char* from, const cohort_array* array, int dim) {
  const int64_t size = size_of(array->dtype);
  const bool is_row = dim == array->ndim - 1 && array->strides[dim] == 1;
  if (dim == array->ndim || is_row) {
    const int64_t bytes = size * (is_row ? array->shape[dim] : 1);
    memcpy(to, from, bytes);
    return to + bytes;
  }
  for (int64_t i = 0; i < array->shape[dim]; ++i) {
    to = pack(to, from + i * array->strides[dim] * size, array, dim + 1);
  }
  return to;
}

/* An input may be an expression, which nothing tells from a variable, so a future keeps a copy. */
static cohort_array input_of(Operand x, Future* future) {
  cohort_array array = array_of(x);
  const bool is_valid = !array.problem && array.data && array.ndim <= COHORT_MAX_DIMS;
  if (!future || x->mark == wrapped_mark || !is_valid || element_count(&array) == 0) return array;
  future->input_copy = malloc(element_count(&array) * size_of(array.dtype));
  if (!future->input_copy) {
    return unusable("there is no memory to copy it for the future; pass cohort_array(x)");
  }
  pack((char*)future->input_copy, (const char*)array.data, &array, 0);
  return cohort_ndarray(future->input_copy, array.dtype, (int)array.ndim, array.shape, NULL);
}

/* A wrong length on one side does not fit the other side, and the collective says so. */
static cohort_array paired_input_of(Operand input, Operand output, Future* future) {
  if (input->mark != MARK_UNSURE_LENGTH || output->mark != MARK_UNSURE_LENGTH) {
    return input_of(input, future);
  }
  return unusable(
      "gfortran may misstate the length of a single string, so the input and the output cannot "
      "both be one; pass the input as [text], or the output as a cohort_array");
}

static bool may_be_text(Operand x) {
  return x->samples.array.dtype == COHORT_INT8 || x->samples.array.problem;
}

/* For calls with an input and an output of type(*). If one is a string, gfortran 12 passes its
 * length in the place of errmsg's `length`, which must then come from the descriptor. */
void cohort_f08_set_errmsg(Operand errmsg, int64_t length, Operand input, Operand output,
                           const int* stat) {
  const cohort_array bytes = array_of(errmsg);
  if (OPTIONAL(stat, COHORT_OK) == COHORT_OK || !bytes.data || bytes.ndim != 1) return;
  if (misstates_lengths && (may_be_text(input) || may_be_text(output))) length = bytes.shape[0];
  assign(bytes.data, length, cohort_last_error());
}

static cohort_array output_of(Operand x, const Future* future) {
  const cohort_array array = array_of(x);
  if (!future || x->mark != MARK_TEMPORARY || array.problem || element_count(&array) == 0) {
    return array;
  }
  return unusable(
      "gfortran passes a component as a copy, which would be gone before cohort_wait; "  //
      USE_COMPONENT);
}

/* ---- Handles, the runtime and groups ---- */

static bool is_structure(Descriptor x, size_t size) {
  return x->rank == 0 && x->type == CFI_type_struct && x->elem_len == size;
}

void cohort_f08_destroy(Descriptor handle, OUTCOME) {
  const bool is_future = is_structure(handle, sizeof(Future));
  if (!is_future && !is_structure(handle, sizeof(void*))) {
    report(COHORT_ERROR_HANDLE, "cohort_destroy: the argument is not one handle", stat, errmsg);
    return;
  }
  void** const pointer = (void**)handle->base_addr;
  const cohort_status status = cohort_destroy(*pointer);
  if (status == COHORT_OK && is_future) clear((Future*)pointer);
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

/* ifx's .true. is 255, which is no valid bool. */
static void normalize_flags(void* first, const void* last) {
  for (unsigned char* flag = (unsigned char*)first; flag <= (const unsigned char*)last; ++flag) {
    *flag = *flag != 0;
  }
}

/* As SIZED, for options whose members from `first` to `last` are bools. */
#define SIZED_WITH_FLAGS(type, options, first, last) \
  SIZED(type, options)                               \
  if (options) normalize_flags(&sized_options.first, &sized_options.last);

void cohort_f08_runtime_create(Descriptor comm, cohort_runtime** runtime,
                               const cohort_runtime_options* options, OUTCOME) {
  SIZED_WITH_FLAGS(cohort_runtime_options, options, shared_memory, nccl)
  *runtime = NULL;
  MPI_Comm c_comm;
  if (read_comm(comm, &c_comm, stat, errmsg)) {
    FINISH(cohort_runtime_create(c_comm, options, runtime));
  }
}

void cohort_f08_runtime_start(cohort_runtime** runtime, const cohort_runtime_options* options,
                              OUTCOME) {
  SIZED_WITH_FLAGS(cohort_runtime_options, options, shared_memory, nccl)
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

void cohort_f08_group_subgroup(cohort_group** group, const int* ranks, const int* count,
                               cohort_group** part, OUTCOME) {
  FINISH(cohort_group_subgroup(*group, ranks, *count, part));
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

#define ENDING Future *future, OUTCOME

static void finish_starting(cohort_status status, ENDING) {
  if (future && !future->handle) clear(future);
  FINISH(status);
}
#define START(call) finish_starting(call, future, stat, errmsg)

/* As FINISH_WITH_LIST, for a call that writes the arrays and may take a future. */
#define START_WITH_LIST(arrays, call)                                                    \
  Wrapped checked = *(arrays);                                                           \
  if (checked.mark == MARK_TEMPORARY) checked.samples.array = output_of(arrays, future); \
  FINISH_WITH_LIST(&checked, call)

void cohort_f08_barrier(cohort_group** group, ENDING) {
  START(cohort_barrier(*group, handle_of(future)));
}

void cohort_f08_broadcast(cohort_group** group, Operand data, const int* root, ENDING) {
  START(cohort_broadcast(*group, output_of(data, future), *root, handle_of(future)));
}

void cohort_f08_all_reduce(cohort_group** group, Operand data, const int* op, ENDING) {
  START(cohort_all_reduce(*group, output_of(data, future), OPTIONAL(op, COHORT_SUM),
                          handle_of(future)));
}

void cohort_f08_reduce(cohort_group** group, Operand data, const int* root, const int* op, ENDING) {
  START(cohort_reduce(*group, output_of(data, future), *root, OPTIONAL(op, COHORT_SUM),
                      handle_of(future)));
}

void cohort_f08_broadcast_coalesced(cohort_group** group, Operand arrays, const int* root,
                                    const int* bucket_bytes, ENDING) {
  START_WITH_LIST(arrays, cohort_broadcast_coalesced(*group, list, count, *root,
                                                     OPTIONAL(bucket_bytes, 0), handle_of(future)));
}

void cohort_f08_all_reduce_coalesced(cohort_group** group, Operand arrays, const int* op,
                                     const int* bucket_bytes, ENDING) {
  START_WITH_LIST(arrays,
                  cohort_all_reduce_coalesced(*group, list, count, OPTIONAL(op, COHORT_SUM),
                                              OPTIONAL(bucket_bytes, 0), handle_of(future)));
}

void cohort_f08_all_gather(cohort_group** group, Operand input, Operand output, ENDING) {
  START(cohort_all_gather(*group, paired_input_of(input, output, future), output_of(output, future),
                          handle_of(future)));
}

void cohort_f08_all_gatherv(cohort_group** group, Operand input, Operand output, Operand counts,
                            ENDING) {
  START(cohort_all_gatherv(*group, paired_input_of(input, output, future),
                           output_of(output, future), array_of(counts), handle_of(future)));
}

void cohort_f08_gather(cohort_group** group, Operand input, Operand output, const int* root,
                       ENDING) {
  START(cohort_gather(*group, paired_input_of(input, output, future), output_of(output, future),
                      *root, handle_of(future)));
}

void cohort_f08_gatherv(cohort_group** group, Operand input, Operand output, Operand counts,
                        const int* root, ENDING) {
  START(cohort_gatherv(*group, paired_input_of(input, output, future), output_of(output, future),
                       array_of(counts), *root, handle_of(future)));
}

void cohort_f08_scatter(cohort_group** group, Operand input, Operand output, const int* root,
                        ENDING) {
  START(cohort_scatter(*group, paired_input_of(input, output, future), output_of(output, future),
                       *root, handle_of(future)));
}

void cohort_f08_scatterv(cohort_group** group, Operand input, Operand output, Operand counts,
                         const int* root, ENDING) {
  START(cohort_scatterv(*group, paired_input_of(input, output, future), output_of(output, future),
                        array_of(counts), *root, handle_of(future)));
}

void cohort_f08_reduce_scatter(cohort_group** group, Operand input, Operand output, const int* op,
                               ENDING) {
  START(cohort_reduce_scatter(*group, paired_input_of(input, output, future),
                              output_of(output, future), OPTIONAL(op, COHORT_SUM),
                              handle_of(future)));
}

void cohort_f08_reduce_scatterv(cohort_group** group, Operand input, Operand output, Operand counts,
                                const int* op, ENDING) {
  START(cohort_reduce_scatterv(*group, paired_input_of(input, output, future),
                               output_of(output, future), array_of(counts),
                               OPTIONAL(op, COHORT_SUM), handle_of(future)));
}

void cohort_f08_all_to_all(cohort_group** group, Operand input, Operand output, ENDING) {
  START(cohort_all_to_all(*group, paired_input_of(input, output, future), output_of(output, future),
                          handle_of(future)));
}

void cohort_f08_all_to_allv(cohort_group** group, Operand input, Operand output,
                            Operand send_counts, Operand recv_counts, ENDING) {
  START(cohort_all_to_allv(*group, paired_input_of(input, output, future),
                           output_of(output, future), array_of(send_counts), array_of(recv_counts),
                           handle_of(future)));
}

void cohort_f08_send(cohort_group** group, Operand data, const int* destination, const int* tag,
                     ENDING) {
  START(cohort_send(*group, input_of(data, future), *destination, OPTIONAL(tag, 0),
                    handle_of(future)));
}

void cohort_f08_recv(cohort_group** group, Operand data, const int* source, const int* tag,
                     int* sender, ENDING) {
  START(cohort_recv(*group, output_of(data, future), *source, OPTIONAL(tag, 0), sender,
                    handle_of(future)));
}

void cohort_f08_wait(Future* future, int* sender, OUTCOME) {
  const cohort_status status = cohort_wait(future->handle, sender);
  /* A stale copy of a future names memory that has been freed. */
  if (status == COHORT_ERROR_HANDLE) future->input_copy = NULL;
  clear(future);
  FINISH(status);
}

void cohort_f08_poll(OUTCOME) { FINISH(cohort_poll()); }

void cohort_f08_allocate_shared(cohort_group** group, Operand mold, const int64_t* count,
                                void** data, cohort_memory** memory, OUTCOME) {
  /* Strings count as bytes. A product that is too large is refused as INT64_MAX. */
  const cohort_array element = array_of(mold);
  const int64_t each = element_count(&element);
  const bool fits = each == 0 || *count <= INT64_MAX / each;
  const int64_t total = *count < 0 ? *count : fits ? *count * each : INT64_MAX;
  FINISH(cohort_allocate_shared(*group, element.dtype, total, data, memory));
}

/* ---- The reducer and optimizers ---- */

void cohort_f08_reducer_create(cohort_group** group, Operand gradients, cohort_reducer** reducer,
                               const cohort_reducer_options* options, OUTCOME) {
  SIZED_WITH_FLAGS(cohort_reducer_options, options, overlap, gradient_as_bucket_view)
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

#define OPTIMIZER(name, first_flag)                                                        \
  void cohort_f08_##name##_create(Operand parameters, cohort_optimizer** optimizer,        \
                                  const cohort_##name##_options* options, OUTCOME) {       \
    SIZED_WITH_FLAGS(cohort_##name##_options, options, first_flag, maximize)               \
    FINISH_WITH_LIST(parameters, cohort_##name##_create(list, count, options, optimizer)); \
  }
OPTIMIZER(sgd, nesterov)
OPTIMIZER(adam, amsgrad)
OPTIMIZER(adamw, amsgrad)
OPTIMIZER(adagrad, maximize)

void cohort_f08_optimizer_step(cohort_optimizer** optimizer, Operand gradients, OUTCOME) {
  FINISH_WITH_LIST(gradients, cohort_optimizer_step(*optimizer, list, count));
}

QUESTION(double, optimizer_lr, cohort_optimizer)

void cohort_f08_optimizer_set_lr(cohort_optimizer** optimizer, const double* lr, OUTCOME) {
  FINISH(cohort_optimizer_set_lr(*optimizer, *lr));
}

void cohort_f08_clip_grad_norm(Operand gradients, const double* max_norm, double* norm, OUTCOME) {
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
                                       Operand array, const int* scope, OUTCOME) {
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

void cohort_f08_checkpointer_save_with_options(cohort_checkpointer** checkpointer, Descriptor tag,
                                               const cohort_save_options* options, OUTCOME) {
  SIZED_WITH_FLAGS(cohort_save_options, options, pin, allow_divergence)
  FINISH_WITH_TEXT(tag, cohort_checkpointer_save_with_options(*checkpointer, text, options));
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

void cohort_f08_stop_create(cohort_stop** request, const int* signals, const int* count, OUTCOME) {
  /* The module's constants count down from -1, since the real numbers differ between systems. */
  const int named[] = {SIGUSR1, SIGUSR2, SIGTERM, SIGINT};
  int* const list = (int*)allocate(*count, sizeof *list);
  for (int i = 0; i < *count; ++i) {
    list[i] = signals[i] < 0 && signals[i] >= -4 ? named[-1 - signals[i]] : signals[i];
  }
  FINISH(cohort_stop_create(list, *count, request));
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

static void open_fields(Fields* fields, Operand arrays, int sample_dim) {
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
  if (is_structure(comm, sizeof(void*))) {
    const cohort_group* const group = *(cohort_group**)comm->base_addr;
    FINISH_WITH_TEXT(description, cohort_trainer_create_in_group(group, text, trainer));
  } else if (read_comm(comm, &c_comm, stat, errmsg)) {
    FINISH_WITH_TEXT(description, cohort_trainer_create(c_comm, text, trainer));
  }
}

void cohort_f08_trainer_fit_standardization(cohort_trainer** trainer, Operand inputs,
                                            Operand targets, const int* sample_dim, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, targets, cohort_trainer_fit_standardization(*trainer, FIELDS));
}

void cohort_f08_trainer_train(cohort_trainer** trainer, Operand inputs, Operand targets,
                              const int* sample_dim, double* loss, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, targets, cohort_trainer_train(*trainer, FIELDS, loss));
}

void cohort_f08_trainer_evaluate(cohort_trainer** trainer, Operand inputs, Operand targets,
                                 const int* sample_dim, double* loss, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, targets, cohort_trainer_evaluate(*trainer, FIELDS, loss));
}

void cohort_f08_trainer_train_with_gradient(cohort_trainer** trainer, Operand inputs,
                                            Operand output_gradients, const int* sample_dim,
                                            OUTCOME) {
  FINISH_WITH_FIELDS(inputs, output_gradients,
                     cohort_trainer_train_with_gradient(*trainer, FIELDS));
}

void cohort_f08_trainer_predict(cohort_trainer** trainer, Operand inputs, Operand outputs,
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

void cohort_f08_predictor_predict(cohort_predictor** predictor, Operand inputs, Operand outputs,
                                  const int* sample_dim, OUTCOME) {
  FINISH_WITH_FIELDS(inputs, outputs, cohort_predictor_predict(*predictor, FIELDS));
}

void cohort_f08_predictor_predict_with_gradient(cohort_predictor** predictor, Operand inputs,
                                                Operand outputs, Operand output_gradients,
                                                Operand input_gradients, const int* sample_dim,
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
