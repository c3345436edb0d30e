"""Compiles Cap'n Proto schemas to C++."""

def capnp_library(name, src, imports = [], hdrs = [], deps = [], **kwargs):
    """A C++ library for one schema.

    Args:
      name: the library's name.
      src: the schema.
      imports: the schema files that it imports.
      hdrs: other headers that go with it.
      deps: the libraries of the imports.
      **kwargs: passed to cc_library.
    """
    native.genrule(
        name = name + "_generated",
        srcs = [src] + imports,
        outs = [src + ".h", src + ".c++"],
        cmd = "$(location @conda//:capnp) compile " +
              "-I$$(dirname $$(realpath $(location @conda//:capnp)))/../include " +
              "-o$(location @conda//:capnpc-c++):$(GENDIR) $(location {})".format(src),
        tools = ["@conda//:capnp", "@conda//:capnpc-c++"],
    )
    native.cc_library(
        name = name,
        srcs = [src + ".c++"],
        hdrs = [src + ".h"] + hdrs,
        deps = deps + ["//third_party:capnp"],
        **kwargs
    )
