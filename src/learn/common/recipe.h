// The learner's hyperparameters. A length of the residual is the median norm of its rows at the values' layer.
#pragma once

namespace silt::recipe {

// Raise it when the same model would give another background or other rows for a router, since both are cached.
inline constexpr int version = 9;

// Writing questions

inline constexpr int free_questions = 24;       // samples for a passage
inline constexpr int answered_questions = 44;   // samples that are given some of the passage's words as their answer
inline constexpr int chat_questions = 32;       // samples on a blank in it, or on one of its phrases
inline constexpr int reworded_questions = 28;   // samples that reword one of those
inline constexpr int unrelated_questions = 24;  // samples on one of its words, without the passage
inline constexpr int title_rewordings = 12;     // of a list's title
inline constexpr int subject_rewordings = 12;   // of a row's question, if its subject triggers it
inline constexpr int row_rewordings = 40;       // if the whole question does
inline constexpr float temperature = 0.8F;      // higher, a small model strays from the passage
inline constexpr float dependence_gain =
    1.5F;  // nats by which a first word, such as "She", follows from the sentence before

// The background

inline constexpr int background_questions_per_width = 14;  // fewer rows than this estimate a covariance poorly
inline constexpr float shrinkage = 0.05F;   // of the covariance towards its mean variance, which also survives rounding
inline constexpr float word_share = 0.04F;  // of ordinary tokens in the covariance at the end of a turn
inline constexpr float word_shrinkage = 0.01F;  // as `shrinkage`, for subjects

// Routers: rows that a group is fitted on

inline constexpr int plain_rows = 32;    // its questions as written; they also give its centroid, and refute its rivals
inline constexpr int varied_rows = 208;  // with words dropped, slips and lower case, in random conversations
inline constexpr int keyword_rows = 24;  // a question's opening, and some of the passage's words
inline constexpr int cloze_rows = 64;    // the same around a phrase that is left out
inline constexpr int spliced_rows = 24;  // refused: any questions, with its words in them
inline constexpr int unrelated_rows = 48;   // refused: general questions on one of its words
inline constexpr int relation_rows = 64;    // refused: common questions about its names, which it does not answer
inline constexpr int swapped_rows = 56;     // refused: its questions about something else
inline constexpr int follow_up_rows = 32;   // refused: unrelated questions after it was recited
inline constexpr int shared_contexts = 48;  // conversations on other things, after which many of those rows are asked
inline constexpr int mention_rows = 96;     // of a subject, in any spelling
inline constexpr int near_miss_rows = 160;  // refused: similar names

// Routers: logistic regression

struct RouterFit {
  float weight_decay;       // on the whitened weights, against a sum of losses
  float bias_variance;      // of the prior, in logits squared; a wide one makes the fit ill-conditioned
  float threshold;          // the logit from which a group answers
  float background_weight;  // of a mined end of a turn
  int iterations;           // after each round of mining
};

// A subject's threshold is higher, since many names are a letter or a word apart. So is its weight decay: a name that
// the model knows lies far from the background, where long weights would give it a high score by chance.
inline constexpr RouterFit passage_router{35, 3, -1.2F, 24, 10};
inline constexpr RouterFit subject_router{200, 50, 0, 3, 14};

// The weights of refused rows.
inline constexpr float spliced_weight = 1.2F;
inline constexpr float relation_weight = 4;
inline constexpr float swapped_weight = 2;
inline constexpr float unrelated_weight = 3.5F;

struct Rivalry {
  int most;
  float similarity;  // the cosine of two centroids from which groups are rivals
  float weight;      // of a rival's row; more would also refuse the questions that two groups share
};

inline constexpr Rivalry passage_rivals{32, 0.2F, 0.5F};
inline constexpr Rivalry subject_rivals{10, 0.3F, 0.7F};

inline constexpr float word_margin =
    2.5F;  // standard deviations by which sampled tokens must stay shut, for the others' sake
// As many again are added after the fit, along the veto, which hardly touches a turn's end. The fit itself would meet a
// wider margin by shutting just the sampled tokens, and a rare word on the passage's topic scores far above those.
inline constexpr float unseen_word_margin = 2.5F;
inline constexpr float other_end_margin = 4;     // logits, at the end of a system prompt or a reply
inline constexpr float subject_word_margin = 1;  // logits

// Markers. Each of a router's two neurons writes its gain times the square of the logits by which it is open, in
// lengths of the residual. So steep a rise lets the best of many routers outweigh all others.

inline constexpr float marker_gain = 0.32F;
inline constexpr float second_marker_gain = 1.3F;
inline constexpr float opening_excess = 0.5F;  // at which a marker is about long enough for its selector
inline constexpr float tally_share = 0.7F;     // of the direction that all markers have in common
inline constexpr float neutral_share =
    1.5F;                                  // of an ordinary turn's end, so that markers without a winner garble nothing
inline constexpr float inhibition = 1.1F;  // a marker must be this many times the sum of all others, and a bit
inline constexpr float selector_margin = 5;        // standard deviations of a selector's gate on unmarked rows
inline constexpr float crosstalk_margin = 4;       // the same on rows with another marker
inline constexpr float selector_shrinkage = 0.5F;  // less has less noise, and more crosstalk between markers

// Values: Adam, on lengths of the residual

struct ValueTraining {
  int steps;
  int extra_steps;  // at most, while replies are still wrong; a long reply gets more
  int replies_per_step;
  float learning_rate;  // the length of a step
  float adam_beta1;
  float adam_beta2;
  float length;   // if it is fixed, and only the direction is trained
  float decay;    // times the squared length
  float weakest;  // its strength is varied, since gates and rounding vary it
  float strongest;
};

// A passage's value is so long that it replaces its token's residual, marker and all. A subject's is added to the name.
inline constexpr ValueTraining passage_value{176, 96, 1, 0.2F, 0.8F, 0.95F, 300, 0, 0.4F, 1.2F};
inline constexpr ValueTraining subject_value{80, 60, 2, 0.3F, 0.9F, 0.999F, 0, 0.02F, 0.8F, 1.1F};
inline constexpr float off_topic_weight = 3;  // of a question on a subject whose reply must not change

}  // namespace silt::recipe
