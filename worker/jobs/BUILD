load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "jobs",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + ["identity.cc"],
    deps = [
        "//artifacts/bundle",
        "//base",
        "//base:digest",
        "//base:log",
        "//compiler/codegen",
        "//compiler/driver",
        "//compiler/ir",
        "//compiler/launch",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/passes",
        "//compiler/reference",
        "//compiler/tuning",
        "//protocol/bundle",
        "//protocol/http",
        "//protocol/schema",
        "//protocol/transport",
        "//runtime:session",
        "//worker/process",
    ],
)

# The compiler's identity is a digest of all that affects generated code, the LLVM version included.
genrule(
    name = "identity_source",
    srcs = [
        "run_job.cc",
        "//third_party:environments/libraries.txt",
        "//artifacts/bundle:identity_sources",
        "//base:identity_sources",
        "//compiler/codegen:identity_sources",
        "//compiler/codegen/generators:identity_sources",
        "//compiler/codegen/gpu_generators:identity_sources",
        "//compiler/driver:identity_sources",
        "//compiler/ir:identity_sources",
        "//compiler/launch:identity_sources",
        "//compiler/loop:identity_sources",
        "//compiler/onnx:identity_sources",
        "//compiler/operators:identity_sources",
        "//compiler/passes:identity_sources",
        "//compiler/reference:identity_sources",
        "//compiler/schedule:identity_sources",
        "//fusion:identity_sources",
        "//protocol/bundle:identity_sources",
        "//protocol/schema:identity_sources",
    ],
    outs = ["identity.cc"],
    cmd = """printf '#include "worker/jobs/identity.h"\\nconst char* kiln::worker::CompilerIdentity() { return "%s"; }\\n' \
        "$$(sha256sum $(SRCS) | sha256sum | cut -c1-32)" > $@""",
)
