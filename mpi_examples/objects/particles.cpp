// Deals particles out, moves each to the rank that owns its position, and sums up. Run on 3 ranks.

#include <iostream>
#include <string>
#include <vector>

#include <cohort/comm/comm.hpp>

struct Particle {  // A plain struct needs no code.
  std::string name;
  double position;
};
using Particles = std::vector<Particle>;

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](cohort::Group world) {
    std::vector<Particles> shares;
    if (world.rank() == 0) shares = {{{"a", 2.5}, {"b", 0.5}}, {}, {{"c", 1.5}, {"d", 0.25}}};
    const Particles dealt = cohort::scatter_object_list(world, shares, /*root=*/0);

    std::vector<Particles> leaving(world.size());
    for (const Particle& particle : dealt) {
      leaving.at(static_cast<int>(particle.position)).push_back(particle);
    }
    auto arriving = cohort::all_to_all_object_list_async(world, std::move(leaving));

    std::string names;
    for (const Particles& batch : arriving.get()) {
      for (const Particle& particle : batch) names += particle.name;
    }
    const std::string layout = cohort::all_reduce_object(
        world, names, [](const std::string& a, const std::string& b) { return a + "|" + b; });

    std::cout << "rank " + std::to_string(world.rank()) + ": " + names + " of " + layout + "\n";
  });
}
