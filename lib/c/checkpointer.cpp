#include <cohort/checkpoint/checkpointer.hpp>

#include "c/arrays.hpp"
#include "c/byte_strings.hpp"
#include "c/groups.hpp"
#include "c/training.hpp"

namespace cohort::detail::c {
namespace {

struct ArrayCheckpointer {
  /// Keeps an entry's object alive, since handles may be destroyed in any order.
  template <class Handle>
  ObjectOf<Handle>& keep(const Handle* handle) {
    kept.push_back(find_object(handle, &HandleTraits<Handle>::name));
    return get(handle);
  }

  Group group;
  Checkpointer checkpointer;
  std::vector<std::shared_ptr<void>> kept{};
};

StateScope scope_from(cohort_scope scope) {
  if (scope != COHORT_REPLICATED && scope != COHORT_PER_RANK) {
    fail("scope is {}, but must be COHORT_REPLICATED or COHORT_PER_RANK", scope);
  }
  return scope == COHORT_PER_RANK ? StateScope::per_rank : StateScope::replicated;
}

}  // namespace

COHORT_HANDLE(cohort_checkpointer, ArrayCheckpointer);

}  // namespace cohort::detail::c

using namespace cohort;
using namespace cohort::detail::c;

cohort_status cohort_checkpointer_create(const cohort_group* group, const char* directory,
                                         const cohort_checkpointer_options* options,
                                         cohort_checkpointer** checkpointer) {
  return guarded_create(__func__, checkpointer, [&] {
    const Group& ranks = group_for(group, checkpointer, "checkpointer");
    const auto given = or_fail_on_all_ranks(ranks, [&] {
      required(directory, "directory");
      return options_or<cohort_checkpointer_options>(options, COHORT_CHECKPOINTER_DEFAULTS);
    });
    make(checkpointer,
         ArrayCheckpointer{ranks, Checkpointer(ranks, directory, {.keep_last = given.keep_last})});
  });
}

cohort_status cohort_checkpointer_add_array(cohort_checkpointer* checkpointer, const char* name,
                                            cohort_array array, cohort_scope scope) {
  return guarded(__func__, [&] {
    get(checkpointer)
        .checkpointer.add_array(required(name, "name"), view_from(array, "array"),
                                scope_from(scope));
  });
}

cohort_status cohort_checkpointer_add_optimizer(cohort_checkpointer* checkpointer, const char* name,
                                                cohort_optimizer* optimizer, cohort_scope scope) {
  return guarded(__func__, [&] {
    ArrayCheckpointer& own = get(checkpointer);
    own.checkpointer.add(required(name, "name"), *own.keep(optimizer).optimizer, scope_from(scope));
  });
}

cohort_status cohort_checkpointer_add_reducer(cohort_checkpointer* checkpointer, const char* name,
                                              cohort_reducer* reducer, cohort_scope scope) {
  return guarded(__func__, [&] {
    ArrayCheckpointer& own = get(checkpointer);
    own.checkpointer.add(required(name, "name"), own.keep(reducer).reducer(), scope_from(scope));
  });
}

cohort_status cohort_checkpointer_save(cohort_checkpointer* checkpointer, const char* tag) {
  return guarded(__func__, [&] { get(checkpointer).checkpointer.save(or_empty(tag)); });
}

cohort_status cohort_checkpointer_save_with_options(cohort_checkpointer* checkpointer,
                                                    const char* tag,
                                                    const cohort_save_options* options) {
  return guarded(__func__, [&] {
    ArrayCheckpointer& own = get(checkpointer);
    const auto given = or_fail_on_all_ranks(
        own.group, [&] { return options_or<cohort_save_options>(options, COHORT_SAVE_DEFAULTS); });
    own.checkpointer.save(or_empty(tag),
                          {.pin = given.pin, .allow_divergence = given.allow_divergence});
  });
}

cohort_status cohort_checkpointer_load(cohort_checkpointer* checkpointer, const char* tag) {
  return guarded(__func__, [&] { get(checkpointer).checkpointer.load(or_empty(tag)); });
}

cohort_status cohort_checkpointer_load_latest(cohort_checkpointer* checkpointer, bool* found) {
  return guarded(__func__, [&] {
    const bool loaded = get(checkpointer).checkpointer.load_latest().has_value();
    if (found != nullptr) *found = loaded;
  });
}

cohort_status cohort_checkpointer_list(const cohort_checkpointer* checkpointer,
                                       cohort_blobs** tags) {
  return guarded_create(__func__, tags, [&] {
    const ArrayCheckpointer& own = get(checkpointer);
    or_fail_on_all_ranks(own.group, [&] { return required(tags, "tags"); });
    std::vector<std::string> found;
    for (CheckpointInfo& info : own.checkpointer.list()) found.push_back(std::move(info.tag));
    make(tags, std::move(found));
  });
}

cohort_status cohort_checkpointer_pin(cohort_checkpointer* checkpointer, const char* tag) {
  return guarded(__func__, [&] { get(checkpointer).checkpointer.pin(or_empty(tag)); });
}

cohort_status cohort_checkpointer_unpin(cohort_checkpointer* checkpointer, const char* tag) {
  return guarded(__func__, [&] { get(checkpointer).checkpointer.unpin(or_empty(tag)); });
}

cohort_status cohort_checkpointer_remove(cohort_checkpointer* checkpointer, const char* tag) {
  return guarded(__func__, [&] { get(checkpointer).checkpointer.remove(or_empty(tag)); });
}
