#include "cohort-info/command.hpp"

int main(int argc, char** argv) { return cohort::info::run_command(argc, argv); }
