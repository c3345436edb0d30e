// For packages_test.py: runs minilm.kiln on raw files named as its inputs, and writes `states`.

#include <kiln_runtime.h>
#include <stdio.h>

enum { kInputs = 3, kBatch = 2, kTokens = 37, kCount = kBatch * kTokens };

int main(void) {
  KilnBundle* bundle = NULL;
  KilnSession* session = NULL;
  if (kiln_bundle_open("minilm.kiln", 0, &bundle) || kiln_session_create(bundle, 0, &session))
    return 1;
  const int64_t shape[] = {kBatch, kTokens};
  int64_t data[kInputs][kCount];
  KilnTensor inputs[kInputs];
  for (size_t i = 0, count = 0; i < kInputs; ++i) {
    inputs[i] = kiln_bundle_inputs(bundle, &count)[i];
    inputs[i].shape = shape;
    inputs[i].data = data[i];
    FILE* file = fopen(inputs[i].name, "rb");
    if (!file || fread(data[i], sizeof(data[i]), 1, file) != 1 || fclose(file)) return 1;
  }
  const KilnTensor* states = NULL;
  FILE* file = fopen("states", "wb");
  if (!file || kiln_session_run(session, inputs, kInputs, &states)) return 1;
  return fwrite(states->data, sizeof(float) * states->shape[2], kCount, file) != kCount ||
         fclose(file);
}
