workspace(name = "kiln")

load("//third_party:onnxruntime.bzl", "onnxruntime_headers")
load("//third_party:toolchain.bzl", "conda_toolchain")

# Bazel downloads these three unless they are declared first. Kiln uses only native rules.
local_repository(
    name = "rules_cc",
    path = "third_party/bazel_stubs/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "third_party/bazel_stubs/rules_python",
)

local_repository(
    name = "bazel_skylib",
    path = "third_party/bazel_stubs/bazel_skylib",
)

conda_toolchain(name = "conda")

onnxruntime_headers(name = "onnxruntime")

register_toolchains("@conda//:toolchain")
