#include <array>
#include <memory_resource>

#include <cohort/surrogate/predictor.hpp>
#include <cohort/surrogate/trainer.hpp>

#include "c/arrays.hpp"
#include "c/groups.hpp"
#include "c/query_results.hpp"

namespace cohort::detail::c {

template <class Object>
struct WithQueryResults : Object {
  explicit WithQueryResults(Object object) : Object(std::move(object)) {}

  QueryResults results;
};

COHORT_HANDLE(cohort_trainer, WithQueryResults<surrogate::Trainer>);
COHORT_HANDLE(cohort_predictor, WithQueryResults<surrogate::Predictor>);

namespace {

static_assert(COHORT_ONE_SAMPLE == surrogate::one_sample);

/// A dimension that no array has.
constexpr int no_such_dim = Dims::capacity;

template <class Convert>
int pack_dims(const int* dims, int count, Convert convert) noexcept {
  std::array<int, Dims::capacity> list{no_such_dim};
  if (count < 0 || count > Dims::capacity || (count > 0 && dims == nullptr)) {
    return SampleDimSet::pack(std::span(list).first(1));
  }
  std::transform(dims, dims + count, list.begin(), convert);
  return SampleDimSet::pack(std::span(list).first(count));
}

View view_of_field(const cohort_samples& field, const char* role, std::int64_t index) try {
  return view_from(field.array, role, index);
} catch (const ArgumentError&) {
  if (!SampleDimSet::is_from_fortran(field.sample_dim)) throw;
  // Fails again, with the name that the array has in Fortran.
  return view_from(field.array, fmt::format("{}({})", role, index + 1).c_str());
}

/// A call's fields, on the stack unless there are very many. An invalid field is passed on with its
/// error, so that the call reports it on all ranks.
template <class ViewType>
class FieldList {
 public:
  FieldList(const cohort_samples* fields, int count, const char* role) {
    try {
      const auto list = list_of(fields, count, role);
      entries_.reserve(list.size());
      for (const cohort_samples& field : list) {
        const View view = view_of_field(field, role, std::ssize(entries_));
        entries_.emplace_back(view, field.sample_dim);
      }
    } catch (const ArgumentError&) {
      // At the given length, so that the call complains of the cause and not of the count.
      entries_.assign(std::max(count, 1), {});
      for (Entry& entry : entries_) entry.error = std::current_exception();
    }
  }

  operator surrogate::BasicFields<ViewType>() const noexcept {
    return std::span<const Entry>(entries_);
  }

 private:
  using Entry = surrogate::BasicSamples<ViewType>;

  alignas(Entry) std::array<std::byte, 32 * sizeof(Entry)> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size(),
                                              std::pmr::new_delete_resource()};
  std::pmr::vector<Entry> entries_{&memory_};
};

using Read = FieldList<ConstView>;
using Written = FieldList<View>;

/// A path may have braces too, but does not start like an object or a comment.
bool is_json(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) return true;
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.starts_with('{') || text.starts_with("/*") ||
         (text.starts_with("//") && text.find('\n') != std::string_view::npos);
}

void make_trainer(const Group& group, const char* description, cohort_trainer** trainer) {
  const std::string_view text =
      or_fail_on_all_ranks(group, [&] { return required(description, "description"); });
  make(trainer, is_json(text) ? surrogate::Trainer::from_json(group, text)
                              : surrogate::Trainer::from_file(group, text));
}

}  // namespace
}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail::c;

int cohort_sample_dims(const int* dims, int count) {
  return pack_dims(dims, count, [](int dim) { return dim; });
}

int cohort_sample_dims_from_fortran(const int* dims, int count) {
  return detail::SampleDimSet::from_fortran(pack_dims(dims, count, [](int dim) {
    if (dim == 0) return no_such_dim;
    return dim > 0 ? -dim : -(dim + 1);
  }));
}

cohort_status cohort_trainer_create(MPI_Comm comm, const char* description,
                                    cohort_trainer** trainer) {
  return guarded_create(__func__, trainer, [&] {
    make_trainer(make_runtime(comm, nullptr, trainer).world(), description, trainer);
  });
}

cohort_status cohort_trainer_create_in_group(const cohort_group* group, const char* description,
                                             cohort_trainer** trainer) {
  return guarded_create(__func__, trainer, [&] {
    make_trainer(group_for(group, trainer, "trainer"), description, trainer);
  });
}

cohort_status cohort_trainer_fit_standardization(cohort_trainer* trainer,
                                                 const cohort_samples* inputs, int input_count,
                                                 const cohort_samples* targets, int target_count) {
  return guarded(__func__, [&] {
    get(trainer).fit_standardization(Read(inputs, input_count, "inputs"),
                                     Read(targets, target_count, "targets"));
  });
}

cohort_status cohort_trainer_train(cohort_trainer* trainer, const cohort_samples* inputs,
                                   int input_count, const cohort_samples* targets, int target_count,
                                   double* loss) {
  return guarded(__func__, [&] {
    const double mean = get(trainer).train(Read(inputs, input_count, "inputs"),
                                           Read(targets, target_count, "targets"));
    if (loss != nullptr) *loss = mean;
  });
}

cohort_status cohort_trainer_evaluate(cohort_trainer* trainer, const cohort_samples* inputs,
                                      int input_count, const cohort_samples* targets,
                                      int target_count, double* loss) {
  return guarded(__func__, [&] {
    const double mean = get(trainer).evaluate(Read(inputs, input_count, "inputs"),
                                              Read(targets, target_count, "targets"));
    if (loss != nullptr) *loss = mean;
  });
}

cohort_status cohort_trainer_train_with_gradient(cohort_trainer* trainer,
                                                 const cohort_samples* inputs, int input_count,
                                                 const cohort_samples* output_gradients,
                                                 int output_count) {
  return guarded(__func__, [&] {
    get(trainer).train_with_gradient(Read(inputs, input_count, "inputs"),
                                     Read(output_gradients, output_count, "output_gradients"));
  });
}

cohort_status cohort_trainer_predict(cohort_trainer* trainer, const cohort_samples* inputs,
                                     int input_count, const cohort_samples* outputs,
                                     int output_count) {
  return guarded(__func__, [&] {
    get(trainer).predict(Read(inputs, input_count, "inputs"),
                         Written(outputs, output_count, "outputs"));
  });
}

cohort_status cohort_trainer_step_count(const cohort_trainer* trainer, int64_t* steps) {
  return guarded(__func__, [&] { *required(steps, "steps") = get(trainer).step_count(); });
}

cohort_status cohort_trainer_fields(const cohort_trainer* trainer, cohort_fields* fields) {
  return guarded(__func__, [&] {
    auto& object = get(trainer);
    *required(fields, "fields") = object.results.fields(object.description());
  });
}

cohort_status cohort_trainer_lr(const cohort_trainer* trainer, double* lr) {
  return guarded(__func__, [&] { *required(lr, "lr") = get(trainer).lr(); });
}

cohort_status cohort_trainer_set_lr(cohort_trainer* trainer, double lr) {
  return guarded(__func__, [&] { get(trainer).set_lr(lr); });
}

cohort_status cohort_trainer_save(const cohort_trainer* trainer, const char* path) {
  return guarded(__func__, [&] { get(trainer).save(or_empty(path)); });
}

cohort_status cohort_trainer_load(cohort_trainer* trainer, const char* path) {
  return guarded(__func__, [&] { get(trainer).load(or_empty(path)); });
}

cohort_status cohort_trainer_export_onnx(const cohort_trainer* trainer, const char* path) {
  return guarded(__func__, [&] { get(trainer).export_onnx(required(path, "path")); });
}

cohort_status cohort_trainer_publish(const cohort_trainer* trainer, const cohort_group* group,
                                     int root) {
  return guarded(__func__, [&] {
    const Group& ranks = get(group);
    get_for_collective(trainer, ranks).publish(ranks, root);
  });
}

cohort_status cohort_predictor_create(const char* path, const cohort_predictor_options* options,
                                      cohort_predictor** predictor) {
  return guarded_create(__func__, predictor, [&] {
    required(predictor, "predictor");
    const auto given = options_or<cohort_predictor_options>(options, COHORT_PREDICTOR_DEFAULTS);
    cohort::surrogate::Predictor made(
        cohort::surrogate::PredictorOptions{.max_threads = given.max_threads});
    if (path != nullptr) made.load(path);
    make(predictor, std::move(made));
  });
}

cohort_status cohort_predictor_predict(const cohort_predictor* predictor,
                                       const cohort_samples* inputs, int input_count,
                                       const cohort_samples* outputs, int output_count) {
  return guarded(__func__, [&] {
    get(predictor).predict(Read(inputs, input_count, "inputs"),
                           Written(outputs, output_count, "outputs"));
  });
}

cohort_status cohort_predictor_predict_with_gradient(
    const cohort_predictor* predictor, const cohort_samples* inputs, int input_count,
    const cohort_samples* outputs, int output_count, const cohort_samples* output_gradients,
    int output_gradient_count, const cohort_samples* input_gradients, int input_gradient_count) {
  return guarded(__func__, [&] {
    get(predictor).predict_with_gradient(
        Read(inputs, input_count, "inputs"), Written(outputs, output_count, "outputs"),
        Read(output_gradients, output_gradient_count, "output_gradients"),
        Written(input_gradients, input_gradient_count, "input_gradients"));
  });
}

cohort_status cohort_predictor_load(cohort_predictor* predictor, const char* path) {
  return guarded(__func__, [&] { get(predictor).load(required(path, "path")); });
}

cohort_status cohort_predictor_update(cohort_predictor* predictor, const cohort_trainer* trainer) {
  return guarded(__func__, [&] { get(predictor).update(get(trainer)); });
}

cohort_status cohort_predictor_receive(cohort_predictor* predictor, const cohort_group* group,
                                       int root) {
  return guarded(__func__, [&] {
    const Group& ranks = get(group);
    get_for_collective(predictor, ranks).receive(ranks, root);
  });
}

cohort_status cohort_predictor_step_count(const cohort_predictor* predictor, int64_t* steps) {
  return guarded(__func__, [&] { *required(steps, "steps") = get(predictor).step_count(); });
}

cohort_status cohort_predictor_fields(const cohort_predictor* predictor, cohort_fields* fields) {
  return guarded(__func__, [&] {
    auto& object = get(predictor);
    *required(fields, "fields") = object.results.fields(object.description());
  });
}

cohort_status cohort_predictor_engine(const cohort_predictor* predictor, const char** name,
                                      const char** reason) {
  return guarded(__func__, [&] {
    auto& object = get(predictor);
    const cohort::surrogate::EngineInfo engine = object.engine();
    if (name != nullptr) *name = object.results.text(engine.name);
    if (reason != nullptr) *reason = object.results.text(engine.reason);
  });
}
