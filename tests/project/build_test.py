"""Configures and builds Cohort as other projects and other machines do."""

import json
import shutil
import unittest
from pathlib import Path

from building import CMAKE, CONFIG, HERE, ROOT, Workspace

CONSUMER = HERE / "consumer"


class BuildTest(unittest.TestCase, Workspace):
    def setUp(self):
        self.clear(type(self).__name__)

    def build_and_train(self):
        self.build()
        self.assertIn("weight 3.000\nbias 1.000\n", self.launch(self.build_dir / "fit_line"))

    def library_commands(self, checkout):
        """Checks that the library is all that gets compiled of Cohort, and says how."""
        entries = json.loads((self.build_dir / "compile_commands.json").read_text())
        folders = checkout / "lib", self.build_dir / "CMakeFiles" / "cohort" / "Unity"
        library = [e for e in entries if any(map(Path(e["file"]).is_relative_to, folders))]
        others = [Path(entry["file"]).name for entry in entries if entry not in library]
        self.assertTrue(library)
        self.assertEqual(others, ["fit_line.cpp"])
        return [entry["command"].split() for entry in library]


class AddSubdirectory(BuildTest):
    def test_builds_only_the_library_and_trains(self):
        self.configure(CONSUMER, f"-DCOHORT_CHECKOUT={ROOT}", f"-DCMAKE_BUILD_TYPE={CONFIG}")
        self.library_commands(ROOT)
        self.build_and_train()
        self.call(CMAKE, "--install", self.build_dir, "--prefix", self.folder / "prefix")
        self.assertFalse((self.folder / "prefix").exists())


class FetchContent(BuildTest):
    def test_optimises_the_library_without_choosing_the_parents_build_type(self):
        # A repository of the files as they are now, which need not be committed or under git.
        origin = self.folder / "origin"
        for folder in ("benchmarks", "cmake", "include", "lib", "mpi_examples", "tests"):
            shutil.copytree(ROOT / folder, origin / folder)
        shutil.copy(ROOT / "CMakeLists.txt", origin)
        git = ["git", "-C", origin, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
        self.call(*git, "init", "--initial-branch=main")
        self.call(*git, "add", ".")
        self.call(*git, "commit", "--no-verify", "--no-gpg-sign", "--message=Snapshot")

        # Without CUDA, so that a machine which has it builds the stub too.
        self.configure(CONSUMER, f"-DCOHORT_URL={origin.as_uri()}", "-DCOHORT_CUDA=OFF")
        for command in self.library_commands(self.build_dir / "_deps" / "cohort-src"):
            self.assertIn("-O3", command)
        self.assertIn("CMAKE_BUILD_TYPE:STRING=\n", (self.build_dir / "CMakeCache.txt").read_text())


class MissingDependencies(BuildTest):
    def test_optional_parts_are_skipped_with_the_reason(self):
        absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{p}=ON" for p in ("CLI11", "GTest", "benchmark")]
        output = self.configure(ROOT, *absent)
        self.assertRegex(output, "Examples +skipped: did not find CLI11")
        self.assertRegex(output, "Tests +skipped: did not find GoogleTest")
        self.assertRegex(output, "Benchmarks +skipped: did not find Google Benchmark")

    def test_cuda_is_skipped_unless_it_was_asked_for(self):
        absent = ["-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON", "-DCOHORT_BUILD_BENCHMARKS=OFF"]
        self.assertRegex(self.configure(ROOT, *absent), "CUDA +skipped: did not find the CUDA")
        output = self.configure(ROOT, "-DCOHORT_CUDA=ON", succeeds=False)
        self.assertIn("COHORT_CUDA is on, but did not find", output)

    def test_all_missing_requirements_are_named(self):
        # The maths library exists, but is no BLAS.
        absent = ["-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCOHORT_CBLAS_LIBRARIES=m"]
        output = self.configure(ROOT, *absent, succeeds=False)
        self.assertIn("libfmt-dev", output)
        self.assertIn("a BLAS with cblas.h", output)

    def test_a_blas_with_64_bit_integers_is_refused(self):
        output = self.configure(ROOT, "-DCOHORT_CBLAS_LIBRARIES=mkl_intel_ilp64", succeeds=False)
        self.assertIn("Cohort calls BLAS with 32-bit integers", output)

    def test_a_compiler_that_is_too_old_is_named(self):
        as_gcc_8 = ["-DCMAKE_CXX_COMPILER=g++", "-DCMAKE_CXX_FLAGS=-U__GNUC__ -D__GNUC__=8"]
        output = " ".join(self.configure(ROOT, *as_gcc_8, succeeds=False).split())
        self.assertRegex(output, r"needs GCC 11, .* but the compiler is GNU 8\.")

    def test_a_standard_library_that_is_too_old_is_named(self):
        stand_in = "#include_next <coroutine>\n#undef _GLIBCXX_RELEASE\n#define _GLIBCXX_RELEASE 10"
        (self.folder / "coroutine").write_text(stand_in + "\n")
        output = self.configure(ROOT, f"-DCMAKE_CXX_FLAGS=-isystem {self.folder}", succeeds=False)
        self.assertIn("libstdc++ of GCC 11", " ".join(output.split()))

    def test_rhels_boost_without_a_cmake_package_is_found(self):
        self.configure(CONSUMER, f"-DCOHORT_CHECKOUT={ROOT}", "-DBoost_NO_BOOST_CMAKE=ON")
        cache = (self.build_dir / "CMakeCache.txt").read_text()
        self.assertRegex(cache, "Boost_CONTEXT_LIBRARY_RELEASE:FILEPATH=.*libboost_context")

    def test_ubuntus_cereal_with_a_wrong_folder_is_accepted(self):
        (self.folder / "cereal-config.cmake").write_text(
            "add_library(cereal::cereal INTERFACE IMPORTED)\n"
            "target_include_directories(cereal::cereal INTERFACE /include)\n"
        )
        self.configure(CONSUMER, f"-DCOHORT_CHECKOUT={ROOT}", f"-Dcereal_DIR={self.folder}")

    def test_a_cereal_that_is_too_old_is_named(self):
        (self.folder / "cereal-config.cmake").write_text("add_library(cereal INTERFACE IMPORTED)\n")
        output = self.configure(ROOT, f"-Dcereal_DIR={self.folder}", succeeds=False)
        self.assertIn("cereal 1.3.1 or later", output)


if __name__ == "__main__":
    unittest.main()
