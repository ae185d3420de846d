// Sends a class with private fields, and gets a tensor back. Run on 2 ranks.

#include <iostream>
#include <string>

#include <cohort/comm/comm.hpp>

class Order {
 public:
  Order() = default;
  Order(int rows, double value) : rows_(rows), value_(value) {}

  cohort::Tensor fulfil() const { return cohort::Tensor::full({rows_, 2}, value_); }

 private:
  friend COHORT_FIELDS(Order, rows_, value_);

  int rows_ = 0;
  double value_ = 0;
};

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](cohort::Group world) {
    if (world.rank() == 0) {
      cohort::send_object(world, Order(3, 0.5), /*destination=*/1);
      const auto tensor = cohort::recv_object<cohort::Tensor>(world, /*source=*/1);
      std::cout << to_string(tensor.layout()) << " of " << tensor.to_vector<float>().back() << "\n";
    } else if (world.rank() == 1) {
      const auto [order, customer] = cohort::recv_object_from_any<Order>(world);
      cohort::send_object(world, order.fulfil(), customer);
    }
  });
}
