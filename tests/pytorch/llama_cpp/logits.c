// Writes llama.cpp's float32 logits for the last of the given tokens: logits MODEL TOKEN...

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  ggml_backend_load_all();
  struct llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (!model) return 1;

  // The defaults would round the KV cache to float16.
  struct llama_context_params params = llama_context_default_params();
  params.type_k = params.type_v = GGML_TYPE_F32;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.n_threads = params.n_threads_batch = 1;
  struct llama_context* context = llama_init_from_model(model, params);

  int count = argc - 2;
  llama_token tokens[count];
  for (int i = 0; i < count; ++i) tokens[i] = atoi(argv[i + 2]);
  if (!context || llama_decode(context, llama_batch_get_one(tokens, count))) return 1;
  int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  fwrite(llama_get_logits_ith(context, -1), sizeof(float), vocabulary, stdout);
}
