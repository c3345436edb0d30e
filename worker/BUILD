package(default_visibility = [
    "//coordinator:__pkg__",
    "//tests:__pkg__",
    "//tools:__subpackages__",
])

# The compiler's identity: a digest of all that affects generated code, the LLVM version included.
genrule(
    name = "identity_source",
    srcs = [
        "compile_jobs.cc",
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
    srcs = [
        "compile_jobs.cc",
        "jobs.cc",
    ],
    hdrs = [
        "compile_jobs.h",
        "jobs.h",
    ],
    deps = [
        ":identity",
        "//artifacts:linker",
        "//compiler/launch",
        "//compiler/onnx",
        "//compiler/passes",
        "//compiler/schedule",
        "//compiler/tuning",
        "//fusion",
        "//protocol:wire",
    ],
)

cc_library(
    name = "assemble",
    srcs = [
        "assemble.cc",
        "weight_file.cc",
    ],
    hdrs = [
        "assemble.h",
        "weight_file.h",
    ],
    deps = [
        "//artifacts:bundle_writer",
        "//compiler/onnx",
        "//compiler/passes",
        "//protocol:wire",
    ],
)

cc_library(
    name = "trial",
    srcs = ["trial.cc"],
    hdrs = ["trial.h"],
    deps = [
        "//protocol:wire",
        "//runtime:session",
    ],
)

cc_library(
    name = "child_job",
    srcs = ["child_job.cc"],
    hdrs = ["child_job.h"],
    deps = [
        ":pool",
        "//protocol:mapped_file",
    ],
)

cc_library(
    name = "measure",
    srcs = [
        "measure_job.cc",
        "test_stand.cc",
    ],
    hdrs = [
        "measure_job.h",
        "test_stand.h",
    ],
    deps = [
        ":child_job",
        "//artifacts:bundle_writer",
        "//artifacts:linker",
        "//compiler/launch",
        "//compiler/reference",
        "//compiler/tuning",
        "//runtime:session",
    ],
)

cc_library(
    name = "process",
    srcs = [
        "trial_job.cc",
        "worker_process.cc",
    ],
    hdrs = [
        "trial_job.h",
        "worker_process.h",
    ],
    deps = [
        ":assemble",
        ":jobs",
        ":measure",
        ":pool",
        ":trial",
    ],
)

cc_library(
    name = "pool",
    srcs = [
        "spawn.cc",
        "worker_pool.cc",
    ],
    hdrs = [
        "spawn.h",
        "worker_pool.h",
        "worker_settings.h",
    ],
    deps = ["//protocol:transport"],
)
