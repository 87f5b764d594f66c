// The learner's hyperparameters. A length of the residual is the median norm of its rows at the values' layer.
#pragma once

namespace silt::recipe {

// Raise it when the same model would give another background: after a change to the corpus or to its preparation.
inline constexpr int version = 2;

// Writing questions

inline constexpr int free_questions = 40;      // samples for a passage
inline constexpr int answered_questions = 56;  // samples that are given some of the passage's words as their answer
inline constexpr int reworded_questions = 24;  // samples that reword one of those
inline constexpr int subject_rewordings = 12;  // of a row's question, if its subject triggers it
inline constexpr int row_rewordings = 40;      // if the whole question does
inline constexpr float writing_temperature = 0.9F;
inline constexpr float kept_questions = 0.7F;  // the share that holds most of the passage's rare words
inline constexpr float dependence_gain =
    1.5F;  // nats by which a first word, such as "She", follows from the sentence before

// The background

inline constexpr int background_questions_per_width = 14;  // fewer rows than this estimate a covariance poorly
inline constexpr float shrinkage = 0.05F;   // of the covariance towards its mean variance, which also survives rounding
inline constexpr float word_share = 0.04F;  // of ordinary tokens in the covariance at the end of a turn
inline constexpr float word_shrinkage = 0.01F;  // as `shrinkage`, for subjects

// Routers: rows that a group is fitted on

inline constexpr int plain_rows = 32;    // its questions as written; they also give its centroid, and refute its rivals
inline constexpr int varied_rows = 136;  // with words dropped, slips and lower case, in random conversations
inline constexpr int keyword_rows = 40;  // a question's opening, and some of the passage's words
inline constexpr int spliced_rows = 104;    // refused: other questions about its names
inline constexpr int swapped_rows = 88;     // refused: its questions about something else
inline constexpr int follow_up_rows = 32;   // refused: unrelated questions after it was recited
inline constexpr int mention_rows = 96;     // of a subject, in any spelling
inline constexpr int near_miss_rows = 160;  // refused: similar names

// Routers: logistic regression

inline constexpr float weight_decay = 30;  // on the whitened weights, against a sum of losses
inline constexpr float subject_weight_decay = 40;
inline constexpr float threshold = -0.8F;         // the logit from which a group answers
inline constexpr float subject_threshold = 1.0F;  // higher, since many names are a letter or a word apart
inline constexpr float background_weight = 3;     // of a mined row
inline constexpr float near_weight = 1;           // of a spliced or swapped one
inline constexpr float rival_weight = 0.7F;       // more would also refuse the questions that two groups share
inline constexpr int max_rivals = 10;
inline constexpr float rival_similarity = 0.3F;  // the cosine of two centroids from which groups are rivals
inline constexpr float word_margin =
    1.5F;  // standard deviations by which sampled tokens must stay shut, for the others' sake
inline constexpr float subject_word_margin = 1;  // logits

// Markers. A router that is `excess` logits open writes gain * excess * (excess + marker_knee) lengths of the residual.
// The square favours the best of several routers.

inline constexpr float marker_gain = 0.03F;
inline constexpr float opening_excess = 0.9F;      // at which a marker is about long enough for its selector
inline constexpr float tally_share = 0.7F;         // of the direction that all markers have in common
inline constexpr float inhibition = 1;             // a marker must be this many times the sum of all others, and a bit
inline constexpr float selector_margin = 5;        // standard deviations of a selector's gate on unmarked rows
inline constexpr float selector_shrinkage = 0.5F;  // less has less noise, and more crosstalk between markers

// Values: Adam, on lengths of the residual

struct ValueTraining {
  int steps;
  int extra_steps;  // at most, while replies are still wrong
  int replies_per_step;
  float learning_rate;  // the length of a step
  float adam_beta1;
  float adam_beta2;
  float decay;    // times the squared length
  float weakest;  // its strength is varied, for gates that are barely open and for rounding
  float strongest;
};

inline constexpr ValueTraining passage_value{72, 120, 1, 0.4F, 0.8F, 0.95F, 0.0005F, 0.7F, 1.15F};
inline constexpr ValueTraining subject_value{80, 60, 2, 0.3F, 0.9F, 0.999F, 0.02F, 0.8F, 1.1F};
inline constexpr float off_topic_weight = 3;  // of a question on a subject whose reply must not change

}  // namespace silt::recipe
