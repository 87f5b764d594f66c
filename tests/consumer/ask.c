// ask MODEL QUESTION: streams the answer.
#include <silt.h>
#include <stdio.h>

int main(int count, char** words) {
  if (count != 3) return 2;
  silt_model* model = silt_load(words[1], NULL);
  const silt_message question = {"user", words[2]};
  silt_reply* reply = model ? silt_start(model, &question, 1, NULL) : NULL;
  int status = -1;
  silt_piece piece;
  while (reply && (status = silt_next(reply, &piece)) > 0) fputs(piece.text, stdout);
  if (status < 0) fprintf(stderr, "%s\n", silt_error());
  silt_end(reply);
  silt_close(model);
  return status < 0;
}
