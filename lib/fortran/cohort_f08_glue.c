/* The part of cohort_f08 that Fortran cannot express: reading the type and strides of any array,
 * and converting communicators and signals. Compile it as C99 or as C++, with the
 * ISO_Fortran_binding.h of the Fortran compiler, since each has its own.
 *
 * generate.py declares each function cohort_f08_NAME in the module, as c_NAME.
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

/* ---- Constants and structs that the module uses too ---- */

/* How an array is used. The last two describe its elements as bytes, for cohort_component. */
enum { AS_ARRAY = 0, AS_KEPT = 1, AS_MOLD = 2, AS_BYTES = 3, AS_PLAIN_PARENT = 4 };

/* Dtypes and statuses beside those of cohort.h. */
enum { DTYPE_TEXT = -1, DTYPE_LIST = -2, DTYPE_LOGICAL = -3 };
enum { NOT_A_HANDLE = -1, NOT_A_COMM = -2 };

/* An array argument, or a type(cohort_array). Its sample_dim is 0 if it has none of its own. */
typedef struct Operand {
  int64_t mark;
  cohort_samples samples;
  int64_t is_logical; /* Wider than a bool, so that the library sees integers. */
} Operand;
typedef char the_module_gives_it_24_words[sizeof(Operand) == 24 * 8 ? 1 : -1];

/* A type(cohort_array) is recognised by the last mark. A list's stride is in bytes. */
enum { MARK_ABSENT, MARK_PLAIN, MARK_TEMPORARY, MARK_UNSURE_LENGTH, MARK_LIST };
static const int64_t mark_cohort_array = 7165064484295226721;

/* The cohort_array or cohort_samples of a call that takes a list. The caller frees `heap`. */
typedef struct List {
  void* items;
  void* heap;
  int count;
  cohort_samples on_stack[32];
} List;

/* What a C descriptor lacks or gets wrong. The module sets the first two, and `examine` the rest.
 */
typedef struct Facts {
  int64_t dtype, bits;
  int64_t is_temporary, has_dynamic_type, span, strides[COHORT_MAX_DIMS];
} Facts;

typedef struct Future {
  cohort_future* handle;
  void* input_copy;
} Future;

typedef const CFI_cdesc_t* Descriptor;

static void* allocate(size_t count, size_t size) {
  void* const memory = calloc(count + 1, size);
  if (!memory) cohort_abort("cohort_f08: there is no memory for a call's arguments");
  return memory;
}

/* ---- Element types ---- */

/* Compilers give some of these codes one value, so they cannot be the cases of a switch. */
static bool is_integer(CFI_type_t type) {
  const CFI_type_t codes[] = {CFI_type_int8_t,  CFI_type_int16_t, CFI_type_int32_t,
                              CFI_type_int64_t, CFI_type_int,     CFI_type_long};
  for (size_t i = 0; i < sizeof codes / sizeof *codes; ++i) {
    if (type == codes[i]) return true;
  }
  return false;
}

/* For a type that is no integer. flang gives logicals the codes of int_least16_t and so on. */
static bool is_logical(CFI_type_t type) {
#ifdef CFI_type_Logical
  return (type & CFI_type_mask) == CFI_type_Logical;
#else
  return type >= CFI_type_int_least16_t && type <= CFI_type_int_least64_t;
#endif
}

static cohort_dtype integer_dtype(int64_t bytes) {
  switch (bytes) {
    case 1: return COHORT_INT8;
    case 2: return COHORT_INT16;
    case 4: return COHORT_INT32;
    case 8: return COHORT_INT64;
    default: return 0;
  }
}

static cohort_dtype dtype_of(Descriptor x) {
  if (x->type == CFI_type_double) return COHORT_FLOAT64;
  if (x->type == CFI_type_float) return COHORT_FLOAT32;
  if (x->type == CFI_type_double_Complex) return COHORT_COMPLEX128;
  if (x->type == CFI_type_float_Complex) return COHORT_COMPLEX64;
  if (x->type == CFI_type_Bool) return COHORT_BOOL;
  if (x->type == CFI_type_char) return DTYPE_TEXT;
  if (is_integer(x->type)) return integer_dtype(x->elem_len);
  return is_logical(x->type) ? DTYPE_LOGICAL : 0;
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

/* The library has no dtype for a logical that is wider than a bool. */
static cohort_dtype library_dtype(Descriptor x, const Facts* facts) {
  const cohort_dtype dtype = declared_dtype(x, facts);
  return dtype == DTYPE_LOGICAL ? integer_dtype(element_bytes(x, facts)) : dtype;
}

static int64_t element_count(const cohort_array* array) {
  int64_t count = 1;
  for (int dim = 0; dim < array->ndim; ++dim) count *= array->shape[dim];
  return count;
}

/* Whether an array has elements, and can be read. */
static bool has_elements(const cohort_array* array) {
  return !array->problem && array->data && array->ndim <= COHORT_MAX_DIMS &&
         element_count(array) > 0;
}

/* ---- What differs between compilers ---- */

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
  facts->span = 0;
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

/* The span is the distance in bytes that a stride of 1 stands for. One that could be the size of a
 * derived type marks a pointer to a component. Such a pointer is refused, because a section of it
 * looks the same but has a wrong address, and an unset span may look the same by chance. */
static const char* compiler_fault(Descriptor x, const Facts* facts, int role, cohort_dtype dtype) {
  const int64_t size = element_bytes(x, facts);
  /* gfortran copies a string component, and gives a pointer argument the enclosing elements. */
  const bool is_enclosing = x->type == CFI_type_struct || (int64_t)x->elem_len != size;
  if (role == AS_KEPT && (dtype == DTYPE_TEXT ? facts->is_temporary : is_enclosing)) {
    return "gfortran gives a wrong address for a component that must outlive the call; "  //
        USE_COMPONENT;
  }
  /* gfortran never sets the span of a derived type that it passes as class(*). */
  if (role == AS_BYTES && x->type == CFI_type_struct) return NULL;
  const bool is_spaced = facts->span > size && facts->span <= INT32_MAX;
  if (role == AS_PLAIN_PARENT && (is_spaced || facts->is_temporary || dtype == DTYPE_TEXT)) {
    return "gfortran describes the first argument of cohort_component unreliably. If that is a "
           "component or a pointer to one, pass the array that holds it. Otherwise pass "
           "cohort_class_component(cells, cells(1)%mass, cells(n)%mass)";
  }
  const bool is_complex = dtype == COHORT_COMPLEX64 || dtype == COHORT_COMPLEX128;
  if (is_spaced && facts->span % (size_of(dtype) / (is_complex ? 2 : 1)) == 0) {
    return "gfortran describes it unreliably. If it is a pointer to a component, " USE_COMPONENT
           ". If it was allocated by an assignment such as x = reshape(...), allocate it first";
  }
  return NULL;
}

/* To type(*), gfortran passes a substring with the length of the whole, and some strings with no
 * length. */
static const bool misstates_lengths = true;

#else

static const bool misstates_lengths = false;

#if CFI_VERSION >> 16 == 0x8086

/* What ifx passes for class(*). The dimensions are followed by the address of the type. */
typedef struct IntelArray {
  intptr_t data, element_bytes, offset, flags, rank, reserved, rest[3 * CFI_MAX_RANK + 1];
} IntelArray;

/* ifx passes an assumed-rank dummy on without a type, and `select type` would crash on that. */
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

static const char* compiler_fault(Descriptor x, const Facts* facts, int role, cohort_dtype dtype) {
  (void)x, (void)facts, (void)role, (void)dtype;
  return NULL;
}

#endif

/* The module calls `examine` through this pointer, as a procedure without bind(C), so that it gets
 * the compiler's own descriptor. */
typedef void (*Procedure)(void);
Procedure cohort_f08_examiner(void) { return (Procedure)examine; }

/* ---- Describing arrays. A function that returns a string returns the problem, or NULL. ---- */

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
  const cohort_dtype dtype = library_dtype(x, facts);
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
  if (rank == 0 && role != AS_PLAIN_PARENT) return NULL;
  for (int dim = 0; dim < rank; ++dim) {
    const CFI_index_t extent = x->dim[rank - 1 - dim].extent;
    array->shape[dim] = extent > 0 ? extent : 0;
    array->strides[dim] = byte_stride(x, facts, rank - 1 - dim);
  }
  const char* const fault = compiler_fault(x, facts, role, dtype);
  return fault && element_count(array) > 0 ? fault : count_in_elements(array, rank);
}

static bool is_cohort_array(Descriptor x, const Facts* facts) {
  if (facts->dtype != 0) return facts->dtype == DTYPE_LIST && x->rank <= 1;
  return x->type == CFI_type_struct && x->elem_len == sizeof(Operand) && x->rank <= 1 &&
         ((x->rank == 1 && x->dim[0].extent <= 0) ||
          (x->base_addr && ((const Operand*)x->base_addr)->mark == mark_cohort_array));
}

/* Leaves the shape and strides unset, to save time in the predictor's calls. */
static void reset(Operand* operand, int64_t mark) {
  cohort_array* const array = &operand->samples.array;
  operand->mark = mark;
  operand->samples.sample_dim = 0;
  operand->is_logical = false;
  array->data = array->stream = NULL;
  array->dtype = 0;
  array->device = COHORT_CPU;
  array->ndim = 0;
  array->problem = NULL;
}

void cohort_f08_set_absent(Operand* operand) { reset(operand, MARK_ABSENT); }

void cohort_f08_describe(Descriptor x, const Facts* facts, int role, Operand* operand) {
  cohort_array* const array = &operand->samples.array;
  reset(operand, MARK_PLAIN);
  if (role >= AS_BYTES || !is_cohort_array(x, facts)) {
    if (facts->is_temporary) operand->mark = MARK_TEMPORARY;
    if (misstates_lengths && facts->bits < 0 && x->type == CFI_type_char && x->rank == 0) {
      operand->mark = MARK_UNSURE_LENGTH;
    }
    operand->is_logical = declared_dtype(x, facts) == DTYPE_LOGICAL;
    array->problem = describe(x, facts, role, array);
  } else if (x->rank == 0) {
    *operand = *(const Operand*)x->base_addr;
  } else {
    array->problem = x->dim[0].extent > 1 ? compiler_fault(x, facts, role, DTYPE_LIST) : NULL;
    if (array->problem) return;
    operand->mark = MARK_LIST;
    array->problem = "it is a list of arrays, but this call takes one";
    array->data = x->base_addr;
    array->shape[0] = x->dim[0].extent > 0 ? x->dim[0].extent : 0;
    array->strides[0] = byte_stride(x, facts, 0);
  }
}

/* Turns a described array into a type(cohort_array). An absent device or stream is NULL. */
void cohort_f08_make_array(Operand* x, int sample_dim, const int* device, void* const* stream) {
  x->mark = mark_cohort_array;
  if (device) x->samples.array.device = *device;
  if (stream) x->samples.array.stream = *stream;
  x->samples.sample_dim = sample_dim;
}

/* How many elements `count` copies of `mold` have. Strings count as bytes. A product that is too
 * large becomes INT64_MAX, which the library refuses. */
int64_t cohort_f08_count_elements(const Operand* mold, int64_t count) {
  const int64_t each = element_count(&mold->samples.array);
  if (count < 0) return count;
  return each == 0 || count <= INT64_MAX / each ? count * each : INT64_MAX;
}

/* ---- Components. The parent is described as bytes, so its last dimension is one element. ---- */

/* Whether all of `part` is within the `size` bytes from `start` on. */
static bool lies_within(const cohort_array* part, const void* start, int64_t size) {
  const int64_t unit = size_of(part->dtype);
  int64_t begin = (int64_t)((uintptr_t)part->data - (uintptr_t)start);
  int64_t end = begin + unit;
  for (int dim = 0; dim < part->ndim; ++dim) {
    const int64_t reach = (part->shape[dim] - 1) * part->strides[dim] * unit;
    *(reach < 0 ? &begin : &end) += reach;
  }
  return begin >= 0 && end <= size;
}

/* How many bytes the last element of `parent` lies after its first. */
static int64_t offset_of_last(const cohort_array* parent) {
  int64_t offset = 0;
  for (int dim = 0; dim < parent->ndim - 1; ++dim) {
    offset += (parent->shape[dim] - 1) * parent->strides[dim];
  }
  return offset;
}

static const char* select_component(cohort_array* parent, const cohort_array* first,
                                    const cohort_array* last) {
  if (first->problem) return first->problem;
  const int64_t rank = parent->ndim - 1;
  if (has_elements(parent) && has_elements(first)) {
    if (!lies_within(first, parent->data, parent->shape[rank])) {
      return "the second argument of cohort_component must be a part of the first element of the "
             "first, as in cohort_component(cells(2:), cells(2)%mass)";
    }
    /* To class(*), gfortran passes a pointer to a component as if its elements were adjacent. */
    if (last && (uintptr_t)last->data != (uintptr_t)first->data + offset_of_last(parent)) {
      return "the third argument of cohort_class_component must be the same part of the last "
             "element, as in cohort_class_component(cells, cells(1)%mass, cells(n)%mass). With "
             "gfortran, the first must not be a pointer to a component; pass the array that it "
             "points into";
    }
  }
  parent->data = first->data;
  parent->dtype = first->dtype;
  parent->ndim = rank + first->ndim;
  if (parent->ndim > COHORT_MAX_DIMS) return NULL;
  for (int dim = 0; dim < first->ndim; ++dim) {
    parent->shape[rank + dim] = first->shape[dim];
    parent->strides[rank + dim] = first->strides[dim];
  }
  return count_in_elements(parent, rank);
}

/* Turns a described parent into the type(cohort_array) of its component. `last` may be NULL. */
void cohort_f08_select_component(Operand* x, const Operand* first, const Operand* last) {
  cohort_array* const parent = &x->samples.array;
  x->mark = mark_cohort_array;
  x->is_logical = first->is_logical;
  if (parent->problem || parent->ndim > COHORT_MAX_DIMS) return;
  parent->problem =
      select_component(parent, &first->samples.array, last ? &last->samples.array : NULL);
}

/* ---- Lists. A call that takes a list of type(cohort_array) also takes one array. ---- */

static Operand* item_of(const Operand* list, int64_t index) {
  return (Operand*)((char*)list->samples.array.data + index * list->samples.array.strides[0]);
}

/* Copies `size` bytes of each item: its cohort_array, or its whole cohort_samples. */
static void make_list(Operand* arrays, size_t size, List* list) {
  list->heap = NULL;
  if (arrays->mark != MARK_LIST) {
    list->items = &arrays->samples;
    list->count = arrays->mark != MARK_ABSENT;
    return;
  }
  list->count = (int)arrays->samples.array.shape[0];
  if (list->count * size > sizeof list->on_stack) list->heap = allocate(list->count, size);
  list->items = list->heap ? list->heap : list->on_stack;
  for (int i = 0; i < list->count; ++i) {
    memcpy((char*)list->items + i * size, &item_of(arrays, i)->samples, size);
  }
}

void cohort_f08_list_arrays(Operand* arrays, List* list) {
  make_list(arrays, sizeof(cohort_array), list);
}

/* `sample_dim` applies to each field that has none of its own. */
void cohort_f08_list_fields(Operand* arrays, int sample_dim, List* list) {
  make_list(arrays, sizeof(cohort_samples), list);
  for (int i = 0; i < list->count; ++i) {
    cohort_samples* const field = (cohort_samples*)list->items + i;
    if (field->sample_dim == 0) field->sample_dim = sample_dim;
  }
}

/* A sum of logicals is no valid logical, and ifx's .true. is less than its .false. */
void cohort_f08_refuse_logical_arithmetic(Operand* arrays, const int* op) {
  if (op && *op >= COHORT_BIT_AND) return;
  bool found = arrays->is_logical;
  for (int64_t i = 0; arrays->mark == MARK_LIST && i < arrays->samples.array.shape[0]; ++i) {
    found = found || item_of(arrays, i)->is_logical;
  }
  if (!found) return;
  arrays->mark = MARK_PLAIN;
  arrays->samples.array.problem =
      "logicals cannot be added or ordered; reduce them with op=cohort_logical_and, "
      "cohort_logical_or or cohort_logical_xor";
}

/* ---- Calls with a future ---- */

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

/* An input may be an expression, which looks like a variable, so the future keeps a copy. */
void cohort_f08_copy_input(Operand* input, Future* future) {
  cohort_array* const array = &input->samples.array;
  if (input->mark == mark_cohort_array || !has_elements(array)) return;
  future->input_copy = malloc(element_count(array) * size_of(array->dtype));
  if (!future->input_copy) {
    array->problem = "there is no memory to copy it for the future; pass cohort_array(x)";
    return;
  }
  pack((char*)future->input_copy, (const char*)array->data, array, 0);
  *array = cohort_ndarray(future->input_copy, array->dtype, (int)array->ndim, array->shape, NULL);
}

/* The copy is unused if the future has ended, or if the call failed to make it. */
void cohort_f08_free_unused_copy(Future* future) {
  if (future->handle) return;
  free(future->input_copy);
  future->input_copy = NULL;
}

void cohort_f08_refuse_temporary(Operand* output) {
  if (output->mark != MARK_TEMPORARY || !has_elements(&output->samples.array)) return;
  output->samples.array.problem =
      "gfortran passes a component as a copy, which would be gone before cohort_wait; "  //
      USE_COMPONENT;
}

/* ---- Calls with an input and an output, either of which may be a string ---- */

/* If only one length is wrong, it does not fit the other, and the collective says so. */
void cohort_f08_refuse_two_strings(Operand* input, const Operand* output) {
  if (input->mark != MARK_UNSURE_LENGTH || output->mark != MARK_UNSURE_LENGTH) return;
  input->samples.array.problem =
      "gfortran may misstate the length of a single string, so the input and the output cannot "
      "both be one; pass the input as [text], or the output as a cohort_array";
}

/* For a gather of equal blocks, in which an empty input cannot fill an output. */
void cohort_f08_refuse_lost_length(Operand* input, const Operand* output) {
  cohort_array* const text = &input->samples.array;
  if (input->mark != MARK_UNSURE_LENGTH || text->problem || element_count(text) > 0) return;
  if (!has_elements(&output->samples.array)) return;
  text->problem =
      "it is an empty string, or a string expression whose length gfortran has lost; pass an "
      "expression as [text]";
}

static bool may_be_text(const Operand* x) {
  return x->samples.array.dtype == COHORT_INT8 || x->samples.array.problem;
}

/* If the input or the output is a string, gfortran 12 passes its length in the place of errmsg's
 * `length`. That must then come from the descriptor. */
void cohort_f08_set_errmsg(const Operand* errmsg, int64_t length, const Operand* input,
                           const Operand* output) {
  const cohort_array* const bytes = &errmsg->samples.array;
  if (bytes->problem || !bytes->data || bytes->ndim != 1) return;
  if (misstates_lengths && (may_be_text(input) || may_be_text(output))) length = bytes->shape[0];
  const int64_t used = (int64_t)strlen(cohort_last_error());
  memset(bytes->data, ' ', length);
  memcpy(bytes->data, cohort_last_error(), used < length ? used : length);
}

/* ---- The functions of cohort.h that take any handle, a communicator or signals ---- */

static bool is_structure(Descriptor x, size_t size) {
  return x->rank == 0 && x->type == CFI_type_struct && x->elem_len == size;
}

cohort_status cohort_f08_destroy(Descriptor handle) {
  const bool is_future = is_structure(handle, sizeof(Future));
  if (!is_future && !is_structure(handle, sizeof(void*))) return NOT_A_HANDLE;
  void** const pointer = (void**)handle->base_addr;
  const cohort_status status = cohort_destroy(*pointer);
  if (status != COHORT_OK) return status;
  *pointer = NULL;
  if (is_future) cohort_f08_free_unused_copy((Future*)pointer);
  return COHORT_OK;
}

/* By the MPI standard, type(MPI_Comm) holds one integer and nothing else. */
static bool is_comm(Descriptor x) {
  return x->rank == 0 && x->elem_len == sizeof(MPI_Fint) &&
         (x->type == CFI_type_struct || is_integer(x->type));
}

static cohort_status read_comm(Descriptor from, MPI_Comm* comm) {
  if (!is_comm(from)) return NOT_A_COMM;
  return cohort_comm_from_fortran(*(const MPI_Fint*)from->base_addr, comm);
}

cohort_status cohort_f08_runtime_create(Descriptor from, const cohort_runtime_options* options,
                                        cohort_runtime** runtime) {
  MPI_Comm comm;
  const cohort_status status = read_comm(from, &comm);
  return status != COHORT_OK ? status : cohort_runtime_create(comm, options, runtime);
}

cohort_status cohort_f08_runtime_group(const cohort_runtime* runtime, Descriptor from,
                                       cohort_group** group) {
  MPI_Comm comm;
  const cohort_status status = read_comm(from, &comm);
  return status != COHORT_OK ? status : cohort_runtime_group(runtime, comm, group);
}

/* `from` may also be a type(cohort_group). */
cohort_status cohort_f08_trainer_create(Descriptor from, const char* description,
                                        cohort_trainer** trainer) {
  if (is_structure(from, sizeof(void*))) {
    return cohort_trainer_create_in_group(*(cohort_group**)from->base_addr, description, trainer);
  }
  MPI_Comm comm;
  const cohort_status status = read_comm(from, &comm);
  return status != COHORT_OK ? status : cohort_trainer_create(comm, description, trainer);
}

cohort_status cohort_f08_group_mpi_comm(const cohort_group* group, Descriptor to) {
  if (!is_comm(to)) return NOT_A_COMM;
  MPI_Comm comm;
  const cohort_status status = cohort_group_mpi_comm(group, &comm);
  return status != COHORT_OK ? status : cohort_comm_to_fortran(comm, (MPI_Fint*)to->base_addr);
}

/* The module's signals count down from -1, since the real numbers differ between systems. The
 * handlers that Fortran run times install end the process, so none is called. */
cohort_status cohort_f08_stop_create(const int* signals, int count, cohort_stop** stop) {
  const int named[] = {SIGUSR1, SIGUSR2, SIGTERM, SIGINT};
  int* const list = (int*)allocate(count, sizeof *list);
  for (int i = 0; i < count; ++i) {
    list[i] = signals[i] < 0 && signals[i] >= -4 ? named[-1 - signals[i]] : signals[i];
  }
  const cohort_status status = cohort_stop_create_unchained(list, count, stop);
  free(list);
  return status;
}

#ifdef __cplusplus
}
#endif
