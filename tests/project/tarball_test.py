"""Builds outside projects against Cohort's tarball, unpacked in a place of their choosing."""

import os
import re
import shutil
import unittest
from pathlib import Path

import exports
from building import BUILD_DIR, CMAKE, CONFIG, HERE, ROOT, Workspace

COMPONENTS = os.environ["COMPONENTS"].split()
VERSION = os.environ["VERSION"]
BUILT_SHARED = os.environ["LIBRARY_TYPE"] == "SHARED_LIBRARY"
LINE_IN_CXX = "weight 3.000\nbias 1.000\n"
LINE = "y(2) = 7.000\n"


def needs(component):
    return unittest.skipUnless(component in COMPONENTS, f"cohort::{component} is not built")


def needs_programs(*names):
    return unittest.skipUnless(all(map(shutil.which, names)), f"needs {' and '.join(names)}")


needs_c = unittest.skipUnless("c" in COMPONENTS, "there is no C compiler")
needs_make = needs_programs("make", "pkg-config")


class TarballTest(unittest.TestCase, Workspace):
    shared = BUILT_SHARED

    @classmethod
    def setUpClass(cls):
        place = Workspace().clear(cls.__name__)
        configuration = cls.make_build(place) / "CPackConfig.cmake"
        place.call(os.environ["CPACK"], "--config", configuration, "-C", CONFIG, "-B", place.folder)
        (tarball,) = place.folder.glob(f"cohort-{VERSION}-*.tar.gz")
        place.call(CMAKE, "-E", "tar", "xf", tarball)
        cls.prefix = place.folder / "moved here"
        (place.folder / tarball.name.removesuffix(".tar.gz")).rename(cls.prefix)
        cls.package = next(cls.prefix.rglob("cohort-config.cmake")).parent
        cls.libraries = cls.package.parents[1]
        # Nothing that is built from here on can lean on these.
        shutil.rmtree(place.folder / "_CPack_Packages")
        shutil.rmtree(place.build_dir, ignore_errors=True)

    @classmethod
    def make_build(cls, place):
        return BUILD_DIR

    def setUp(self):
        self.clear(f"{type(self).__name__}/{self._testMethodName}")

    def project(self, languages, text):
        """Writes an outside project."""
        head = f"cmake_minimum_required(VERSION 3.22)\nproject(outside LANGUAGES {languages})\n"
        (self.folder / "CMakeLists.txt").write_text(f"{head}{text}\n")
        return self.folder

    def by_cmake(self, source, *options, program="fit_line"):
        self.configure(source, f"-Dcohort_ROOT={self.prefix}", *options)
        cache = (self.build_dir / "CMakeCache.txt").read_text()
        self.assertIn(f"cohort_DIR:PATH={self.package}\n", cache)
        self.build()
        return self.build_dir / program

    def by_make(self, consumer, *options, program="fit_line"):
        shutil.copytree(HERE / consumer, self.folder, dirs_exist_ok=True)
        # Make cannot take a space in a path.
        (self.folder / "cohort").symlink_to(self.prefix)
        files = self.folder / "cohort" / self.libraries.relative_to(self.prefix) / "pkgconfig"
        self.call("env", f"PKG_CONFIG_PATH={files}", "make", program, *options)
        return self.folder / program


class EitherKind:
    def test_nothing_points_back_to_the_build(self):
        for path in [*self.package.iterdir(), *self.libraries.glob("pkgconfig/*")]:
            self.assertNotIn(f"{ROOT}/", path.read_text(), path)
            self.assertNotIn(str(BUILD_DIR), path.read_text(), path)

    @needs_programs("readelf")
    def test_libraries_are_of_one_kind_and_name_their_release(self):
        for name in ["cohort", *(f"cohort_{part}" for part in COMPONENTS if part != "c")]:
            files = sorted(path.name for path in self.libraries.glob(f"lib{name}.*"))
            if not self.shared:
                self.assertEqual(files, [f"lib{name}.a"])
                continue
            self.assertEqual(files, [f"lib{name}.so", f"lib{name}.so.{VERSION}"])
            header = self.call("readelf", "--dynamic", self.libraries / files[1])
            self.assertRegex(header, rf"SONAME.*\[{files[1]}\]")
            self.assertNotIn(str(BUILD_DIR), header)

    def test_shared_libraries_export_the_public_interface_alone(self):
        if not self.shared:
            self.skipTest("the other tarball has the shared libraries")
        archives = [Path(archive) for archive in os.environ["ARCHIVES"].split("|")]
        names = [archive.stem.removesuffix("_static") for archive in archives]
        libraries = [self.libraries / f"{name}.so" for name in names]
        found = exports.faults(dict(zip(libraries, archives, strict=True)))
        self.assertFalse(found, "\n" + "\n".join(found[:40]))

    def test_cxx_by_cmake(self):
        self.assertIn(LINE_IN_CXX, self.launch(self.by_cmake(HERE / "consumer")))

    @needs_c
    def test_c_by_cmake(self):
        self.assertIn(LINE, self.launch(self.by_cmake(HERE / "consumer_c")))

    @needs_c
    @needs_make
    def test_c_by_make(self):
        self.assertIn(LINE, self.launch(self.by_make("consumer_c")))

    @needs("fortran")
    def test_fortran_by_cmake(self):
        self.assertIn(LINE, self.launch(self.by_cmake(HERE / "consumer_fortran")))

    @needs("fortran")
    @needs_make
    def test_fortran_by_make(self):
        self.assertIn(LINE, self.launch(self.by_make("consumer_fortran")))

    def complaint_about_a_script(self, program):
        (self.folder / "net.pt").write_text("no model")
        description = """{"inputs": [{"name": "x"}], "outputs": [{"name": "y"}],
                          "model": {"kind": "torchscript", "file": "net.pt"}}"""
        return self.call("timeout", "60", program, description, succeeds=False)

    def assert_knows_torchscript(self, program):
        self.assertIn("torchscript: cannot load", self.complaint_about_a_script(program))

    @needs_c
    @needs("libtorch")
    def test_linking_libtorch_gives_c_its_kind_of_model_by_cmake(self):
        text = f"""find_package(cohort REQUIRED COMPONENTS libtorch)
                   add_executable(fit_line "{HERE}/consumer_c/fit_line.c")
                   target_link_libraries(fit_line PRIVATE cohort::libtorch)"""
        self.assert_knows_torchscript(self.by_cmake(self.project("C", text)))

    @needs_c
    @needs_make
    @needs("libtorch")
    def test_linking_libtorch_gives_c_its_kind_of_model_by_make(self):
        self.assertIn("cohort::libtorch", self.complaint_about_a_script(self.by_make("consumer_c")))
        self.setUp()
        self.assert_knows_torchscript(self.by_make("consumer_c", "PACKAGE=cohort-libtorch"))

    def assert_runs_pooling(self, program):
        self.assertIn("7 4", self.call(program, ROOT / "tests/fixtures/surrogate/pooling.onnx"))

    @needs_c
    @needs("onnxruntime")
    def test_linking_onnxruntime_gives_c_its_engine_by_cmake(self):
        text = f"""find_package(cohort REQUIRED COMPONENTS onnxruntime)
                   add_executable(pool "{HERE}/consumer_onnxruntime/pool.c")
                   target_link_libraries(pool PRIVATE cohort::onnxruntime)"""
        self.assert_runs_pooling(self.by_cmake(self.project("C", text), program="pool"))

    @needs_c
    @needs_make
    @needs("onnxruntime")
    def test_linking_onnxruntime_gives_c_its_engine_by_make(self):
        self.assert_runs_pooling(self.by_make("consumer_onnxruntime", program="pool"))


class ThisKind(EitherKind, TarballTest):
    @needs_make
    def test_cxx_by_make(self):
        self.assertIn(LINE_IN_CXX, self.launch(self.by_make("consumer")))

    @needs("libtorch")
    def test_libtorch_by_cmake(self):
        program = self.by_cmake(HERE / "consumer_libtorch", program="add_tensors")
        self.assertIn("total 72\n", self.launch(program))

    @needs("fortran")
    def test_the_fortran_module_from_its_source_by_cmake(self):
        text = f"""find_package(cohort REQUIRED COMPONENTS fortran)
                   add_executable(fit_line "{HERE}/consumer_fortran/fit_line.f90")
                   target_link_libraries(fit_line PRIVATE cohort::fortran)"""
        program = self.by_cmake(self.project("Fortran C", text), "-DCOHORT_FORTRAN_FROM_SOURCE=ON")
        self.assertTrue(any(self.build_dir.rglob("cohort_f08.mod")))
        self.assertIn(LINE, self.launch(program))

    @needs("fortran")
    @needs_make
    def test_the_fortran_module_from_its_source_by_make(self):
        program = self.by_make("consumer_fortran", program="fit_line_from_source")
        self.assertIn(LINE, self.launch(program))

    def refusal(self, languages, request, *options):
        source = self.project(languages, f"find_package(cohort {request})")
        output = self.configure(source, f"-Dcohort_ROOT={self.prefix}", *options, succeeds=False)
        return " ".join(output.split())

    def altered(self):
        """Switches to a copy of the installation, and returns its CMake package."""
        copy = self.folder / "altered"
        shutil.copytree(self.prefix, copy, symlinks=True)
        package = copy / self.package.relative_to(self.prefix)
        self.prefix = copy
        return package

    def test_a_refusal_says_what_to_do(self):
        self.assertIn("Enable CXX, C or Fortran", self.refusal("NONE", "REQUIRED"))
        for request, reason in [
            ("99 REQUIRED", f"version: {VERSION}"),
            ("REQUIRED COMPONENTS torch", "No component 'torch'. The components are fortran, "),
            ("REQUIRED COMPONENTS fortran", "No component 'fortran'. Enable Fortran"),
        ]:
            self.assertIn(reason, self.refusal("CXX", request))

    @needs("fortran")
    def test_compiling_the_module_needs_c(self):
        options = ("REQUIRED COMPONENTS fortran", "-DCOHORT_FORTRAN_FROM_SOURCE=ON")
        self.assertIn("Enable C as well", self.refusal("Fortran", *options))

    def test_a_component_that_was_not_built(self):
        (self.altered() / "libtorch-targets.cmake").unlink(missing_ok=True)
        self.assertIn("built without LibTorch", self.refusal("CXX", "REQUIRED COMPONENTS libtorch"))
        text = """find_package(cohort REQUIRED OPTIONAL_COMPONENTS libtorch)
                  message("found: ${cohort_FOUND}, ${cohort_libtorch_FOUND}")"""
        self.assertRegex(self.configure(self.project("CXX", text)), "found: (1|TRUE), FALSE")

    @needs("libtorch")
    def test_a_libtorch_that_is_missing_or_of_another_release(self):
        request, other = "REQUIRED COMPONENTS libtorch", self.folder / "other"
        reason = self.refusal("CXX", request, f"-DCOHORT_LIBTORCH_ROOT={other}")
        self.assertRegex(reason, r"needs LibTorch 2\.\d+: did not find it")
        (other / "include/torch").mkdir(parents=True)
        (other / "include/torch/version.h").write_text(
            "".join(f"#define TORCH_VERSION_{part} 9\n" for part in ("MAJOR", "MINOR", "PATCH"))
        )
        (other / "lib").mkdir()
        (other / "lib/libtorch_cpu.so").touch()
        self.assertIn("other has 9.9.9", self.refusal("CXX", request))

    def test_another_mpi(self):
        path = self.altered() / "cohort.cmake"
        text, count = re.subn(r'(?<=set\(_cohort_built_abi ")\d+', "999", path.read_text())
        if count == 0:
            self.skipTest("this MPI's libraries do not tell its binary interface")
        path.write_text(text)
        self.assertIn("built with libmpi.so.999", self.refusal("CXX", "REQUIRED"))


class OtherKind(EitherKind, TarballTest):
    """Shared if this build is static, and the reverse. With ccache, no C++ is compiled again."""

    shared = not BUILT_SHARED

    @classmethod
    def make_build(cls, place):
        place.configure(
            ROOT,
            f"-DBUILD_SHARED_LIBS={cls.shared}",
            f"-DCMAKE_BUILD_TYPE={CONFIG}",
            f"-DCOHORT_LIBTORCH={'libtorch' in COMPONENTS}",
            f"-DCOHORT_LIBTORCH_ROOT={os.environ['LIBTORCH_ROOT']}",
            f"-DCOHORT_ONNXRUNTIME={'onnxruntime' in COMPONENTS}",
            f"-DCOHORT_ONNXRUNTIME_ROOT={os.environ['ONNXRUNTIME_ROOT']}",
            f"-DCOHORT_LIBTORCH_LINKS={Path(BUILD_DIR, 'CMakeFiles', 'libtorch_include')}",
            *(f"-DCOHORT_BUILD_{part}=OFF" for part in ("EXAMPLES", "TESTS", "BENCHMARKS")),
        )
        place.build()
        return place.build_dir


if __name__ == "__main__":
    unittest.main()
