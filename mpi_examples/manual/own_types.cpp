// The types of docs/objects.md, encoded and decoded with no MPI.

#include <cstdio>
#include <string>
#include <vector>

#include <cohort/serial/serial.hpp>

struct Particle {
  std::string name;
  double position[3];
};

struct Ion : Particle {
  int charge;
};
COHORT_FIELDS(Ion, name, position, charge);  // In the type's namespace.

class Order {
 public:
  explicit Order(int rows = 0) : rows_(rows) {}
  int rows() const { return rows_; }

 private:
  friend COHORT_FIELDS(Order, rows_);  // In the class, for private fields and templates.
  int rows_;
};

struct Mesh {
  int cells = 0;
  double spacing = 0;

  template <class Archive>
  void serialize(Archive& archive, std::uint32_t /*version*/) {
    archive(cells, spacing);
  }
};

template <class T>
T through_bytes(const T& object) {
  std::vector<std::byte> bytes = cohort::serial::encode(object);
  return cohort::serial::decode<T>(bytes);
}

int main() {
  const Particle particle = through_bytes(Particle{"argon", {1, 2, 3}});
  const Ion ion = through_bytes(Ion{particle, -1});
  std::printf("%s at z = %g with charge %d, %d rows, %d cells\n", ion.name.c_str(), ion.position[2],
              ion.charge, through_bytes(Order(7)).rows(), through_bytes(Mesh{64, 0.5}).cells);
}
