// Loads and runs Kiln bundles. A bundle holds machine code, so open only those that you trust.

#ifndef KILN_RUNTIME_H_
#define KILN_RUNTIME_H_

// NOLINTBEGIN: this is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  KILN_OK = 0,
  KILN_INVALID_INPUT = 1,  // A damaged bundle, a wrong tensor, an index out of range.
  KILN_UNSUPPORTED = 2,    // The bundle needs another CPU or GPU, a driver, or a newer runtime.
  KILN_NO_RESOURCES = 3,
  KILN_INTERNAL = 4,
} KilnStatus;

// The numbers are ONNX's. A bool is one byte.
typedef enum {
  KILN_FLOAT32 = 1,
  KILN_UINT8 = 2,
  KILN_INT8 = 3,
  KILN_UINT16 = 4,
  KILN_INT16 = 5,
  KILN_INT32 = 6,
  KILN_INT64 = 7,
  KILN_BOOL = 9,
  KILN_FLOAT16 = 10,
  KILN_FLOAT64 = 11,
  KILN_UINT32 = 12,
  KILN_UINT64 = 13,
  KILN_BFLOAT16 = 16,
} KilnType;

// Dense and row-major, with `data` aligned to the size of an element.
typedef struct {
  const char* name;
  int32_t type;  // A KilnType.
  size_t rank;
  const int64_t* shape;
  const void* data;
} KilnTensor;

// Any number of threads may share a bundle. A session does one run at a time.
typedef struct KilnBundle KilnBundle;
typedef struct KilnSession KilnSession;
typedef struct KilnOutputs KilnOutputs;

// Why the last call on this thread failed. Valid until the thread's next call.
const char* kiln_last_error(void);

// Saves reading all the weights at once, at the price of not noticing damage to them.
#define KILN_OPEN_SKIP_WEIGHT_CHECK 1u

// Maps the file, which must not be changed in place while it is open.
KilnStatus kiln_bundle_open(const char* path, uint32_t flags, KilnBundle** bundle);
// The same, if it is signed by one of `trusted_keys`: Ed25519 public keys in PEM, one after the
// other. It reads the whole file before it uses any of the code, and needs libcrypto.so.3.
KilnStatus kiln_bundle_open_signed(const char* path, const char* trusted_keys, KilnBundle** bundle);
// Sessions keep what they need of it. Takes null too.
void kiln_bundle_close(KilnBundle* bundle);

// What the model takes and gives, without data, and with -1 for an open dimension. The arrays last
// as long as the bundle.
const KilnTensor* kiln_bundle_inputs(const KilnBundle* bundle, size_t* count);
const KilnTensor* kiln_bundle_outputs(const KilnBundle* bundle, size_t* count);
// A dimension of an element of those arrays as text, such as "3", "batch" or "past + 1". Null if
// there is no such element or axis.
const char* kiln_bundle_dimension(const KilnBundle* bundle, const KilnTensor* port, size_t axis);
// Such as "x86-64-v3" or "cuda-sm_90".
const char* kiln_bundle_target(const KilnBundle* bundle);

// `threads` counts the caller; 0 means one for each CPU that the process may use. A bundle for a
// GPU runs on the first, and takes no notice of `threads`.
KilnStatus kiln_session_create(const KilnBundle* bundle, int threads, KilnSession** session);
// For a bundle for a GPU, numbered as the driver does. The session works in its primary context.
// The first session on a GPU uploads the weights, which stay there until the bundle goes.
KilnStatus kiln_session_create_on_gpu(const KilnBundle* bundle, int gpu, KilnSession** session);
// Takes null too.
void kiln_session_destroy(KilnSession* session);

// Inputs are matched by name and are not copied. `*outputs` gets an array in the order of
// kiln_bundle_outputs. It belongs to the session and lasts until the next run, which may take the
// data as its input.
KilnStatus kiln_session_run(KilnSession* session, const KilnTensor* inputs, size_t input_count,
                            const KilnTensor** outputs);

// Makes the `data` of the last run's outputs last until kiln_outputs_free, without a copy. It may
// be written to, and outlives the session. Not for outputs on a GPU.
KilnStatus kiln_session_keep_outputs(KilnSession* session, KilnOutputs** kept);
// Takes null too.
void kiln_outputs_free(KilnOutputs* kept);

// Where the tensors' `data` is, if not in the host's memory.
#define KILN_INPUTS_ON_GPU 1u
#define KILN_OUTPUTS_ON_GPU 2u
// Return only when the work is done.
#define KILN_WAIT_FOR_GPU 4u

// The same for a GPU, queued on `stream`: a CUstream or a cudaStream_t, where null is the default
// stream. With both on the GPU it may return before the work is done, so keep the inputs until the
// stream has passed it. It waits if the model checks indices, takes a size from data, or needs more
// memory. An input on the GPU is copied unless it is aligned to 16 bytes.
KilnStatus kiln_session_run_on_stream(KilnSession* session, const KilnTensor* inputs,
                                      size_t input_count, uint32_t flags, void* stream,
                                      const KilnTensor** outputs);

#ifdef __cplusplus
}
#endif

// NOLINTEND

#endif  // KILN_RUNTIME_H_
