// silt as a library, for C and C++. Link the CMake target silt::silt, from find_package(silt).
//
// Text is UTF-8. A call that fails returns NULL or -1, and silt_error() says why. Any thread may use a model; the
// calls take turns, so a callback must not call silt with the same model.
#ifndef SILT_H
#define SILT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C

typedef struct silt_model silt_model;
typedef struct silt_reply silt_reply;

// As the command line's options. Zero or NULL is the default.
typedef struct {
  const char* device;
  const char* pocket;
  int threads;
  int context;
} silt_options;

typedef struct {
  const char* role;  // "system", "user" or "assistant"
  const char* content;
} silt_message;

// The bytes of a JPEG, PNG, WebP or GIF file. The model sees it before the text of the user's message of this index.
typedef struct {
  const void* data;
  size_t size;
  size_t message;
} silt_image;

// A negative number is the default: no limit, the model's recommendation, a random seed.
typedef struct {
  int max_tokens;
  int thinking;  // 0 or 1
  float temperature;
  int64_t seed;
} silt_settings;

// The strings last until the next call on the reply.
typedef struct {
  const char* text;
  const char* reasoning;
  const char* finish_reason;  // NULL until the last piece, then "stop" or "length"
} silt_piece;

// The strings last until the callback returns.
typedef struct {
  const char* id;
  const char* text;
  const char* reason;  // why it was missed, or waits to be carried over; NULL if it was learned
} silt_fact;

typedef void (*silt_on_fact)(const silt_fact* fact, void* user);

// Of this thread's last call that failed.
const char* silt_error(void);

// `name` is a GGUF file, a Hugging Face folder or a hub name. `options` may be NULL.
silt_model* silt_load(const char* name, const silt_options* options);
void silt_close(silt_model* model);

// The device that runs it, such as "cpu" or "cuda".
const char* silt_device(const silt_model* model);

// Starts a reply, which keeps the model alive. `settings` may be NULL.
silt_reply* silt_start(silt_model* model, const silt_message* messages, size_t count, const silt_settings* settings);
silt_reply* silt_start_with_images(silt_model* model, const silt_message* messages, size_t count,
                                   const silt_image* images, size_t image_count, const silt_settings* settings);

// Generates the next piece of text. Returns 1 if there is one, and 0 after the last.
int silt_next(silt_reply* reply, silt_piece* piece);
void silt_end(silt_reply* reply);

// Each tells `on_fact`, unless it is NULL, of the facts that it taught, holds or forgot, and returns 0.
int silt_teach(silt_model* model, const char* text, silt_on_fact on_fact, void* user);
int silt_facts(silt_model* model, silt_on_fact on_fact, void* user);
int silt_forget(silt_model* model, const char* const* ids, size_t count, silt_on_fact on_fact, void* user);

// NOLINTEND(modernize-use-using, readability-identifier-naming)
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
