// Each case must fail to compile, with the message that CMakeLists.txt expects.

#include <functional>
#include <string_view>

#include <cohort/serial/serial.hpp>

struct Base {
  int x;
};

#if defined(POINTER)
using Refused = std::vector<const char*>;
#elif defined(POINTER_MEMBER)
struct Refused {
  double* values;
  long count;
};
#elif defined(REFERENCE_MEMBER)
inline int global;
struct Refused {
  int& value = global;
};
#elif defined(CONST_MEMBER)
struct Refused {
  const int value;
};
#elif defined(STRING_VIEW)
using Refused = std::pair<int, std::string_view>;
#elif defined(SPAN)
using Refused = std::span<int>;
#elif defined(UNION)
union Refused {
  int number;
  float real;
};
#elif defined(BASE_CLASS)
struct Refused : Base {
  int y;
};
#elif defined(INHERITED_FIELD_LIST)
COHORT_FIELDS(Base, x);
struct Refused : Base {
  int y;
};
#elif defined(FIELD_LISTED_TWICE)
COHORT_FIELDS(Base, x, x);
using Refused = Base;
#elif defined(INHERITED_SERIALIZE)
struct Serializable : Base {
  void serialize(auto& archive) { archive(x); }
};
struct Refused : Serializable {
  int y;
};
#elif defined(SAVE_WITHOUT_LOAD)
struct Refused {
  int x;
  void save(auto& archive) const { archive(x); }
};
#elif defined(FUNCTION)
using Refused = std::function<void()>;
#elif defined(STATEFUL_COMPARISON)
using Refused = std::set<int, bool (*)(int, int)>;
#else
using Refused = Base;  // The control, which must compile.
#endif

Refused round_trip(const Refused& object) {
  return cohort::serial::decode<Refused>(cohort::serial::encode(object));
}
