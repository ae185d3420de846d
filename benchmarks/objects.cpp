// All-gather of objects, beside Boost.MPI and a bare MPI_Allgather of the same bytes.

#include <memory>

#include <benchmark/benchmark.h>

#ifdef WITH_BOOST_MPI
#undef OMPI_SKIP_MPICXX  // Boost defines it again.
#include <boost/mpi/collectives/all_gather.hpp>
#include <boost/serialization/string.hpp>
#include <boost/serialization/vector.hpp>
#endif

#include "harness.hpp"

namespace cohort::bench {
namespace {

struct Status {
  int step = 0;
  double loss = 0;
  std::string host;
};

struct Field {
  int step = 0;
  std::vector<double> values;
};

/// The same with a `serialize` function, so that the array is received through a buffer.
struct SerializedField {
  Field field;
  void serialize(auto& archive, unsigned /*version*/) { archive& field.step& field.values; }
};

/// Boost.MPI needs such a function for `Status` too.
struct SerializedStatus {
  Status status;
  void serialize(auto& archive, unsigned /*version*/) {
    archive& status.step& status.loss& status.host;
  }
};

template <class T>
void gather_with_cohort(const T& object) {
  benchmark::DoNotOptimize(all_gather_object(world(), object).data());
}

template <class T>
void gather_bare(const std::vector<T>& mine) {
  std::vector<T> all(mine.size() * world().size());
  const auto bytes = static_cast<int>(mine.size() * sizeof(T));
  MPI_Allgather(mine.data(), bytes, MPI_BYTE, all.data(), bytes, MPI_BYTE, MPI_COMM_WORLD);
}

template <class T>
void add_boost([[maybe_unused]] std::vector<Contender>& contenders,
               [[maybe_unused]] const std::shared_ptr<T>& object) {
#ifdef WITH_BOOST_MPI
  contenders.push_back({"boost", [object, comm = boost::mpi::communicator()] {
                          std::vector<T> all;
                          boost::mpi::all_gather(comm, *object, all);
                        }});
#endif
}

std::vector<Contender> small_struct() {
  const auto object = std::make_shared<SerializedStatus>(SerializedStatus{{7, 0.25, "node-0042"}});
  std::vector<Contender> contenders{
      {"cohort", [object] { gather_with_cohort(object->status); }},
      {"cohort_serialize", [object] { gather_with_cohort(*object); }},
      {"floor", [bytes = std::vector<char>(24)] { gather_bare(bytes); }}};
  add_boost(contenders, object);
  return contenders;
}

std::vector<Contender> large_vector() {
  const auto object = std::make_shared<SerializedField>();
  object->field.values.assign((std::size_t{16} << 20) / sizeof(double), 1.5);
  std::vector<Contender> contenders{{"cohort", [object] { gather_with_cohort(object->field); }},
                                    {"cohort_serialize", [object] { gather_with_cohort(*object); }},
                                    {"floor", [object] { gather_bare(object->field.values); }}};
  add_boost(contenders, object);
  return contenders;
}

[[maybe_unused]] const bool registered = [] {
  add_comparison("all_gather_object/small", small_struct);
  add_comparison("all_gather_object/16MiB", large_vector, 20);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
