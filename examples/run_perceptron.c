// Usage: run_perceptron bundles/perceptron.kiln
//    or: tools/bazel run //examples:run_perceptron

#include <kiln_runtime.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const float bits[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}};
  const int64_t shape[] = {4, 2};
  const KilnTensor input = {"bits", KILN_FLOAT32, 2, shape, bits};

  KilnBundle* bundle = NULL;
  KilnSession* session = NULL;
  const KilnTensor* outputs = NULL;
  KilnStatus status = kiln_bundle_open(argc == 2 ? argv[1] : NULL, 0, &bundle);
  if (status == KILN_OK) status = kiln_session_create(bundle, 1, &session);
  if (status == KILN_OK) status = kiln_session_run(session, &input, 1, &outputs);
  if (status != KILN_OK) (void)fprintf(stderr, "%s\n", kiln_last_error());

  for (size_t row = 0; status == KILN_OK && row < 4; ++row) {
    const float* probabilities = outputs[0].data;
    printf("%g xor %g = %.0f\n", bits[row][0], bits[row][1], probabilities[2 * row + 1]);
  }
  kiln_session_destroy(session);
  kiln_bundle_close(bundle);
  return status == KILN_OK ? 0 : 1;
}
