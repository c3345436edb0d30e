package(default_visibility = [
    "//coordinator:__pkg__",
    "//tests:__pkg__",
    "//tools:__subpackages__",
])

# The compiler's identity: a digest of all that affects generated code, the LLVM version included.
genrule(
    name = "identity_source",
    srcs = [
        "jobs.cc",
        "//artifacts:identity_sources",
        "//compiler/codegen:identity_sources",
        "//compiler/ir:identity_sources",
        "//compiler/launch:identity_sources",
        "//compiler/loop:identity_sources",
        "//compiler/onnx:identity_sources",
        "//compiler/passes:identity_sources",
        "//compiler/reference:identity_sources",
        "//compiler/schedule:identity_sources",
        "//fusion:identity_sources",
        "//protocol:identity_sources",
        "//third_party:environments/libraries.txt",
    ],
    outs = ["identity.cc"],
    cmd = """printf '#include "worker/identity.h"\\nconst char* kiln::CompilerIdentity() { return "%s"; }\\n' \
        "$$(sha256sum $(SRCS) | sha256sum | cut -c1-32)" > $@""",
)

cc_library(
    name = "identity",
    srcs = ["identity.cc"],
    hdrs = ["identity.h"],
)

cc_library(
    name = "jobs",
    srcs = ["jobs.cc"],
    hdrs = ["jobs.h"],
    deps = [
        ":identity",
        "//artifacts:linker",
        "//compiler/launch",
        "//compiler/onnx",
        "//compiler/passes",
        "//compiler/schedule",
        "//fusion",
        "//protocol:wire",
    ],
)

cc_library(
    name = "process",
    srcs = ["worker_process.cc"],
    hdrs = ["worker_process.h"],
    deps = [
        ":jobs",
        ":pool",
    ],
)

cc_library(
    name = "pool",
    srcs = ["worker_pool.cc"],
    hdrs = [
        "worker_pool.h",
        "worker_settings.h",
    ],
    deps = ["//protocol:transport"],
)
