#include "picture.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <stdexcept>

namespace burgers {

void write_picture(const std::string& path, const std::vector<Field>& panels, double range) {
  constexpr int zoom = 3;
  constexpr int frame = 2;  // In cells, on each side of a panel.
  constexpr std::array<int, 3> red{180, 20, 40};
  constexpr std::array<int, 3> blue{30, 80, 170};

  std::ofstream file(path, std::ios::binary);
  file << "P6\n"
       << zoom * (nx + 2 * frame) * panels.size() << ' ' << zoom * (ny + 2 * frame) << "\n255\n";
  for (int line = zoom * (ny + 2 * frame) - 1; line >= 0; --line) {
    for (const Field& panel : panels) {
      for (int column = 0; column < zoom * (nx + 2 * frame); ++column) {
        const int x = column / zoom - frame;
        const int y = line / zoom - frame;
        if (x < 0 || x >= nx || y < 0 || y >= ny) {
          file << std::string(3, 64);
          continue;
        }
        const double value = panel[y * nx + x];
        const double depth = std::min(std::abs(value) / range, 1.0);
        for (const int full : value > 0 ? red : blue) {
          file.put(static_cast<char>(std::lround(255 + depth * (full - 255))));
        }
      }
    }
  }
  if (!file.flush()) throw std::runtime_error("cannot write the picture " + path);
}

}  // namespace burgers
