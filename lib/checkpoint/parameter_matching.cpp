#include "checkpoint/parameter_matching.hpp"

#include <algorithm>
#include <numeric>

#include "checkpoint/context.hpp"
#include "checkpoint/entries.hpp"
#include "checkpoint/function_entry.hpp"
#include "checkpoint/save_load.hpp"
#include "checkpoint/stored_checkpoint.hpp"
#include "optim/saved_state.hpp"

namespace cohort::detail::checkpoint {
namespace {

constexpr const char* parameter_groups_key = ".groups";

using Numbers = std::vector<std::size_t>;
using PartialNumbers = std::vector<std::optional<std::size_t>>;

Numbers counting(std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Gives the gaps the unused numbers, in order.
Numbers completed(const PartialNumbers& partial) {
  std::vector<bool> used(partial.size());
  for (const auto& number : partial) {
    if (number) used[*number] = true;
  }
  Numbers numbers;
  std::size_t next = 0;
  for (const auto& number : partial) {
    while (!number && used[next]) ++next;
    numbers.push_back(number ? *number : next++);
  }
  return numbers;
}

/// Each name's place in the order in which a model had registered its parameters when it was saved.
struct SavedOrder {
  std::map<std::string, std::size_t> places;
  bool is_unchanged = true;
};

/// The bucket plan lists a model's gradients in that order, except that it appends those that were
/// unfrozen later. So it says nothing in a job whose own plan departs from its model's order.
SavedOrder saved_order(StoredCheckpoint& stored, const Entry& entry) {
  if (!stored.manifest().entries.contains(entry.name)) return {};
  const StoredEntry& holders = stored.entry(entry.name);
  EntryReader in(stored, entry.name,
                 {holders.per_rank ? std::optional(holders.first_holder) : std::nullopt});
  const std::vector<std::string> saved = saved_gradient_names(in);
  std::set<std::string> unseen(saved.begin(), saved.end());
  std::vector<std::string> present;
  for (const auto& [key, values] : entry.state->arrays()) {
    if (unseen.erase(key) != 0) present.push_back(key);
  }
  const auto* const model = dynamic_cast<const FunctionEntry*>(entry.state.get());
  if (model != nullptr && model->gradient_names && model->gradient_names() != present) return {};
  SavedOrder order{{}, saved == present};
  for (std::size_t i = 0; i < saved.size(); ++i)
    order.places[shared_name(entry.name, saved[i])] = i;
  return order;
}

class ParameterMatcher {
 public:
  ParameterMatcher(EntryReader& in, ArrayNames& names, const std::vector<SavedParameter>& saved,
                   const std::vector<OptimizedParameter>& present)
      : in_(in), names_(names), saved_(saved), present_(present), certain_(saved.size()) {
    for (const OptimizedParameter& parameter : present)
      arrays_.push_back(names.find(parameter.values));
  }

  void match_by_name(Renumbering& numbers) {
    const auto names = in_.get_object<std::vector<std::string>>(parameter_names_key);
    const auto groups = in_.get(parameter_groups_key, Layout(DType::int64, {saved_.size()}))
                            .to_vector<std::size_t>();
    if (names.size() != saved_.size())
      fail("it names {} of its {} parameters", names.size(), saved_.size());
    std::multimap<std::string, std::size_t> by_name;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      for (const ArrayNames::Array& array : arrays_[i]) by_name.emplace(array.name, i);
    }
    PartialNumbers found(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto [first, end] = by_name.equal_range(names[i]);
      const auto match =
          std::find_if(first, end, [&](const auto& named) { return !certain_[named.second]; });
      if (match != end) {
        found[i] = match->second;
        certain_[match->second] = true;
      } else if (names_.contains(names[i])) {
        fail("the optimizer updated '{}', and does not now; {}", names[i], other_parameters_remedy);
      }
    }
    numbers.parameters = completed(found);
    match_groups(groups, numbers);
    warn_if_ambiguous(
        "some are in no model or array of the checkpoint, so they are matched by position. Add "
        "their model to have them matched by name");
  }

  /// For a checkpoint that names no optimizer's parameters. A bucket plan in another order than the
  /// model's means that layers have changed places, or that some were unfrozen after the wrapping.
  void infer(Numbers& numbers) {
    const std::vector<Listing> listings = list_by_plan();
    std::set<const Entry*> reordered;
    for (const Listing& listing : listings) {
      if (fit(listing.now, listing.then) && !fit(listing.now, listing.now))
        reordered.insert(listing.model);
    }
    for (const auto& [model, now, then] : listings) {
      if (!fit(now, then)) continue;
      if (reordered.contains(model)) {
        for (std::size_t k = 0; k < now.size(); ++k) {
          numbers[now[k]] = then[k];
          certain_[then[k]] = true;
        }
      } else if (now != then && has_state() && !were_unfrozen_in_turn(then)) {
        refuse_ambiguous(now, then);
      }
    }
    if (!fit(counting(numbers.size()), numbers)) match_by_form(numbers);
    warn_if_ambiguous(
        "the checkpoint is too old to name them, so they are matched by their order. That is right "
        "if the program gives them to the optimizer as the one that saved did");
  }

 private:
  /// The numbers of one model's parameters in one group: ascending, and in the saved plan's order.
  struct Listing {
    const Entry* model = nullptr;
    Numbers now;
    Numbers then;
  };

  /// A program that lists parameters in the model's order now is taken to have done so then. Any
  /// other has an order of its own, of which the plan says nothing.
  std::vector<Listing> list_by_plan() {
    const auto array = [&](std::size_t i) -> const ArrayNames::Array& {
      return arrays_[i].front();
    };
    std::map<const Entry*, SavedOrder> orders;
    std::map<std::pair<const Entry*, std::size_t>, Numbers> by_model_and_group;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      if (arrays_[i].empty() || !array(i).place) continue;
      const auto [order, is_new] = orders.try_emplace(array(i).entry);
      if (is_new) order->second = saved_order(in_.stored(), *array(i).entry);
      if (order->second.places.contains(array(i).name))
        by_model_and_group[{array(i).entry, present_[i].group}].push_back(i);
    }
    std::vector<Listing> listings;
    for (const auto& [key, now] : by_model_and_group) {
      if (!std::ranges::is_sorted(now, {}, [&](std::size_t i) { return array(i).place; })) continue;
      const SavedOrder& order = orders.at(key.first);
      Numbers then = now;
      std::ranges::stable_sort(then, {},
                               [&](std::size_t i) { return order.places.at(array(i).name); });
      for (const std::size_t i : now) certain_[i] = order.is_unchanged;
      listings.push_back({key.first, now, std::move(then)});
    }
    return listings;
  }

  [[noreturn]] void refuse_ambiguous(const Numbers& now, const Numbers& then) const {
    const auto [is, was] = std::ranges::mismatch(now, then);
    fail(
        "the checkpoint is too old to name the optimizer's parameters, and its bucket plan has "
        "'{0}' before '{1}', unlike the model now. If layers have changed places, give the "
        "optimizer its parameters in the old order. If '{1}' was frozen when the model was "
        "wrapped, do as that job did: wrap the model with it frozen, and unfreeze it before "
        "loading. The next save names the parameters",
        arrays_[*was].front().name, arrays_[*is].front().name);
  }

  bool has_state() const { return std::ranges::any_of(in_.keys(), is_state_array); }

  bool fit(const Numbers& then, const Numbers& now) const {
    return std::ranges::equal(then, now, [&](std::size_t was, std::size_t is) {
      const std::optional<Shape>& shape = saved_[was].shape;
      return saved_[was].form == present_[is].form &&
             (!shape || *shape == present_[is].values.shape());
    });
  }

  /// Whether the step counts explain this order of gradients with no change in the model.
  bool were_unfrozen_in_turn(const Numbers& order) const {
    const auto steps = [&](std::size_t i) { return saved_[i].steps(); };
    return std::ranges::is_sorted(order, std::greater(), steps) &&
           steps(order.front()) > steps(order.back());
  }

  /// Changes nothing unless all are saved arrays, and no two of a group have one form.
  void match_by_form(Numbers& numbers) const {
    std::map<std::pair<std::size_t, std::string>, std::size_t> by_form;
    for (std::size_t i = 0; i < present_.size(); ++i) {
      if (!arrays_[i].empty()) by_form[{present_[i].group, present_[i].form}] = i;
    }
    Numbers found;
    for (std::size_t i = 0; i < saved_.size(); ++i) {
      const auto match = by_form.extract({present_[i].group, saved_[i].form});
      if (!match) return;
      found.push_back(match.mapped());
    }
    numbers = std::move(found);
  }

  /// A group has a learning rate, which follows its parameters.
  void match_groups(const Numbers& saved_groups, Renumbering& numbers) const {
    PartialNumbers now(numbers.groups.size());
    PartialNumbers then(numbers.groups.size());
    for (std::size_t i = 0; i < saved_groups.size(); ++i) {
      const std::size_t number = numbers.parameters[i];
      const std::size_t was = saved_groups[i];
      const std::size_t is = present_[number].group;
      if (was >= now.size() || now[was].value_or(is) != is || then[is].value_or(was) != was) {
        fail(
            "parameter {} was in group {}, and is in group {} with other parameters now; group "
            "them as the job that saved did",
            arrays_[number].empty() ? std::to_string(number)
                                    : fmt::format("'{}'", arrays_[number].front().name),
            was, is);
      }
      now[was] = is;
      then[is] = was;
    }
    numbers.groups = completed(now);
  }

  void warn_if_ambiguous(std::string_view cause) const {
    std::map<std::string, int> uncertain;
    for (std::size_t i = 0; i < present_.size(); ++i) {
      if (certain_[i] || present_[i].values.numel() == 0) continue;
      if (++uncertain[present_[i].form] < 2) continue;
      if (!has_state()) return;
      return in_.add_warning(fmt::format("has parameters of equal size, and {}", cause));
    }
  }

  EntryReader& in_;
  ArrayNames& names_;
  const std::vector<SavedParameter>& saved_;
  const std::vector<OptimizedParameter>& present_;
  // By the parameters' present numbers.
  std::vector<std::vector<ArrayNames::Array>> arrays_;
  std::vector<bool> certain_;
};

}  // namespace

void put_parameter_names(StateWriter& out, const std::vector<OptimizedParameter>& parameters) {
  auto* const writer = dynamic_cast<EntryWriter*>(&out);
  if (writer == nullptr) return;
  std::vector<std::string> names;
  std::vector<std::int64_t> groups;
  for (const OptimizedParameter& parameter : parameters) {
    const std::vector<ArrayNames::Array> arrays = writer->array_names().find(parameter.values);
    names.push_back(arrays.empty() ? "" : arrays.front().name);
    groups.push_back(static_cast<std::int64_t>(parameter.group));
  }
  out.put_object(parameter_names_key, names);
  out.put(parameter_groups_key, Tensor::from(groups));
}

Renumbering match_parameters(StateReader& in, const std::vector<SavedParameter>& saved,
                             const std::vector<OptimizedParameter>& present,
                             std::size_t group_count) {
  Renumbering numbers{counting(present.size()), counting(group_count)};
  auto* const reader = dynamic_cast<EntryReader*>(&in);
  if (reader == nullptr || reader->array_names() == nullptr || saved.size() != present.size())
    return numbers;
  ParameterMatcher matcher(*reader, *reader->array_names(), saved, present);
  in.layout(parameter_names_key) ? matcher.match_by_name(numbers)
                                 : matcher.infer(numbers.parameters);
  return numbers;
}

bool is_state_array(std::string_view key) {
  const auto parameter = optim::parameter_in(key);
  return parameter && key != optim::state_key(*parameter, "step");
}

}  // namespace cohort::detail::checkpoint
