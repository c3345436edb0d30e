"""What tools/package has left in dist/, used where neither the checkout nor the toolchain is."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
VERSION = (CHECKOUT / "VERSION").read_text().strip()
PREFIX = Path(sys.prefix)
HIDDEN = [CHECKOUT, *(x for x in PREFIX.parent.iterdir() if x.is_dir() and x != PREFIX)]
HIDE = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
XOR = "0 xor 0 = 0\n0 xor 1 = 1\n1 xor 0 = 1\n1 xor 1 = 0\n"
RUN_MINILM = """
import numpy, {package} as package
inputs = {{name: numpy.load(name + ".npy") for name in {names}}}
numpy.save("output_0.npy", package.load({bundle}).run(None, inputs)[0])
"""
RUN_PLUGIN = """
import numpy, onnxruntime, {package}.onnxruntime as plugin
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
inputs = {{name: numpy.load(name + ".npy") for name in {names}}}
numpy.save("output_0.npy", plugin.InferenceSession("{model}", options).run(None, inputs)[0])
"""


class Host:
    """A folder with MiniLM and its inputs. Commands run in it with a home of their own."""

    def __init__(self, folder):
        self.folder = folder
        model = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copy(model, folder / "minilm.onnx")
        shutil.copytree(CHECKOUT / "examples", folder / "examples")
        ids = np.random.default_rng(0).integers(0, 30000, (2, 37))
        self.inputs = {
            "input_ids": ids,
            "token_type_ids": ids % 2,
            "attention_mask": ids // 999 % 2,
        }
        for name, array in self.inputs.items():
            np.save(folder / f"{name}.npy", array)
        self.expected = onnxruntime.InferenceSession(model).run(None, self.inputs)[0]

    def run(self, *command, **variables):
        kept = {k: v for k, v in os.environ.items() if k.startswith(("HF_HUB", "SSL_", "REQUESTS"))}
        done = subprocess.run(
            ["unshare", "-rm", "sh", "-c", HIDE, "sh", *HIDDEN, "--", *command],
            cwd=self.folder,
            env={"HOME": str(self.folder), "PATH": "/usr/bin:/bin", **kept, **variables},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def unpack(self, name):
        place = self.folder / "a new place"
        with tarfile.open(CHECKOUT / f"dist/{name}-{VERSION}-linux-x86_64.tar.gz") as archive:
            archive.extractall(place, filter="data")
        return place / f"{name}-{VERSION}"

    def install(self, *requirements):
        """Returns the bin folder of a new virtual environment."""
        place = Path(tempfile.mkdtemp(dir=self.folder))
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "TEST_TMP"))}
        subprocess.run([sys.executable, "-m", "venv", place], check=True, env=clean)
        subprocess.run([place / "bin/pip", "install", "-q", *requirements], check=True, env=clean)
        return place / "bin"

    def assert_minilm_ran(self):
        output = self.folder / "output_0.npy"
        np.testing.assert_allclose(np.load(output), self.expected, atol=1e-4)
        output.unlink()

    def assert_command_works(self, kiln):
        assert self.run(kiln, "--version").startswith(f"kiln {VERSION}, compiler ")
        self.run(kiln, "compile", "minilm.onnx", "-o", "minilm.kiln", "--store", kiln.parent / "s")
        flags = [f"--input={name}={name}.npy" for name in self.inputs]
        self.run(kiln, "run", "minilm.kiln", "--output-dir", ".", *flags)
        self.assert_minilm_ran()
        self.run(kiln, "compile", "examples/attention.onnxtxt", "--target=cuda-sm_90")

    def assert_python_works(self, programs, package, bundle):
        script = RUN_MINILM.format(package=package, names=list(self.inputs), bundle=bundle)
        self.run(programs / "python", "-c", script)
        self.assert_minilm_ran()


@pytest.fixture(scope="module")
def host():
    # Bazel's own temporary folder is among those that are hidden.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Host(Path(folder))


@pytest.fixture(scope="module")
def whole(host):
    """The unpacked archive, which has compiled the bundles that the runtime-only packages run."""
    folder = host.unpack("kiln")
    host.assert_command_works(folder / "bin/kiln")
    host.run(folder / "bin/kiln", "compile", "examples/perceptron.onnxtxt")
    return folder


def wheel(name):
    return CHECKOUT / f"dist/{name}-{VERSION}-py3-none-manylinux_2_28_x86_64.whl"


def test_the_archive_has_licences_and_no_path_of_the_build(whole):
    index = (whole / "share/licenses/kiln/INDEX").read_text()
    assert all(name in index for name in ("llvmdev", "rocksdb", "zeromq", "libnvjitlink"))
    for file in filter(Path.is_file, whole.rglob("*")):
        assert bytes(PREFIX.parent) not in file.read_bytes(), file


def test_cmake_builds_the_examples(host, whole):
    cmake = PREFIX / "bin/cmake"
    host.run(cmake, "-S", "examples", "-B", "build", f"-DCMAKE_PREFIX_PATH={whole}")
    host.run(cmake, "--build", "build")
    assert host.run("build/run_perceptron", "bundles/perceptron.kiln") == XOR
    assert host.run("build/build_graph", PATH=f"{whole}/bin:/usr/bin:/bin") == XOR


def test_the_runtime_archive_is_small_and_needs_only_glibc(host, whole):
    folder = host.unpack("kiln-runtime")
    assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) < 7e6
    glibc = {"libc", "libm", "libdl", "libpthread", "librt", "linux-vdso", "/lib64/ld-linux-x86-64"}
    for name in ("libkiln_runtime.so", "libkiln_onnxruntime.so"):
        listing = host.run("ldd", folder / "lib" / name).splitlines()
        assert {line.split()[0].split(".so")[0] for line in listing} <= glibc

    flags = host.run(
        *(PREFIX / "bin/pkg-config", "--cflags", "--libs", "kiln-runtime"),
        PKG_CONFIG_PATH=str(shutil.copytree(folder, host.folder / "runtime") / "lib/pkgconfig"),
    ).split()
    host.run("cc", "examples/run_perceptron.c", "-o", "run_perceptron", *flags)
    assert host.run("./run_perceptron", "bundles/perceptron.kiln") == XOR

    shutil.copy(CHECKOUT / "tests/api/run_minilm.c", host.folder)
    host.run("cc", "run_minilm.c", "-o", "run_minilm", *flags)
    for name, array in host.inputs.items():
        array.tofile(host.folder / name)
    host.run("./run_minilm")
    actual = np.fromfile(host.folder / "states", np.float32).reshape(host.expected.shape)
    np.testing.assert_allclose(actual, host.expected, atol=1e-4)


def test_the_runtime_wheel_runs_minilm(host, whole):
    programs = host.install(wheel("kiln_runtime"))
    host.assert_python_works(programs, "kiln_runtime", "'minilm.kiln'")


def test_the_extras_for_onnx_runtime_compile_in_a_session_and_load_with_no_compiler(host, whole):
    host.run(whole / "bin/kiln", "compile", "minilm.onnx", "--format=onnxruntime", "-o", ".")
    for name, package, model in [
        ("kiln_compiler", "kiln", "minilm.onnx"),
        ("kiln_runtime", "kiln_runtime", "minilm_ctx.onnx"),
    ]:
        programs = host.install(f"{wheel(name)}[onnxruntime]")
        script = RUN_PLUGIN.format(package=package, names=list(host.inputs), model=model)
        host.run(programs / "python", "-c", script)
        host.assert_minilm_ran()


def test_the_wheel_works_is_typed_and_runs_the_hugging_face_example(host):
    programs = host.install(wheel("kiln_compiler"), "transformers==5.27.1", "mypy==2.3.0")
    host.assert_command_works(programs / "kiln")
    host.assert_python_works(programs, "kiln", "package.compile('minilm.onnx')")
    assert "Pottery" in host.run(programs / "python", "examples/hugging_face_model.py")
    script = "import kiln; reveal_type(kiln.load(kiln.compile('m.onnx')).run(None, {}))"
    assert "list[numpy.ndarray" in host.run(programs / "mypy", "--strict", "-c", script)


def test_the_paddle_example(host):
    paddle = ["paddlepaddle==3.3.1", "paddle2onnx==2.1.0", "packaging", "setuptools"]
    programs = host.install(wheel("kiln_compiler"), *paddle)
    assert "agree" in host.run(programs / "python", "examples/paddle_model.py")


def test_pip_installs_from_a_git_url(host):
    """It builds what is committed, from nothing."""
    programs = host.install(f"git+file://{CHECKOUT}")
    host.assert_command_works(programs / "kiln")
    host.assert_python_works(programs, "kiln", "package.compile('minilm.onnx')")
    programs = host.install(f"git+file://{CHECKOUT}#subdirectory=python/runtime")
    host.assert_python_works(programs, "kiln_runtime", "'minilm.kiln'")
