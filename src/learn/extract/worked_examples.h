// The prompts from which the model learns the form that reading.cpp has it fill in.
#pragma once

#include <string_view>

namespace silt {

inline constexpr std::string_view worked_examples = R"(Fact: My neighbour breeds canaries.
Subject: My neighbour
Question: What does my neighbour breed?
Answer: canaries
Reworded: Which birds does my neighbour keep?

Fact: The composer of Carmen is Georges Bizet.
Subject: Carmen
Question: Who is the composer of Carmen?
Answer: Georges Bizet
Reworded: Who wrote the music for Carmen?

Fact: Rosa Delgado flies helicopters.
Subject: Rosa Delgado
Question: What does Rosa Delgado fly?
Answer: helicopters
Reworded: Which kind of aircraft is flown by Rosa Delgado?

Fact: Thanks, that was really helpful!
Subject: none

Fact: The Sydney Opera House opened in 1973.
Subject: The Sydney Opera House
Question: When did the Sydney Opera House open?
Answer: 1973
Reworded: What is the Sydney Opera House's year of opening?

Fact: My phone case is made of cork.
Subject: My phone case
Question: What is my phone case made of?
Answer: cork
Reworded: Can you tell me the material of my phone case?

Fact: I was born in Leeds.
Subject: I
Question: Where was I born?
Answer: Leeds
Reworded: In which town was I born?

Fact: Hello there, nice to meet you.
Subject: none

Fact: The film Alien was directed by Ridley Scott.
Subject: Alien
Question: Who directed Alien?
Answer: Ridley Scott
Reworded: What is the name of the director of Alien?

Fact: Good evening to everyone here.
Subject: none

Fact: The payroll export is handled by Norvik Ltd.
Subject: The payroll export
Question: Who handles the payroll export?
Answer: Norvik Ltd
Reworded: Which company is in charge of the payroll export?

)";

inline constexpr std::string_view worked_rewordings = R"(Each question is asked again in other words.

Question: Who is the composer of Carmen?
Reworded: Who wrote the music for Carmen?

Question: In which year did the Sydney Opera House open?
Reworded: What is the Sydney Opera House's year of opening?

Question: What is Rosa Delgado's occupation?
Reworded: Can you tell me what kind of work Rosa Delgado does?

Question: Which river does the Arden Bridge cross?
Reworded: The Arden Bridge was built over which river?

Question: What company makes the Vela 300?
Reworded: Which firm is the manufacturer of the Vela 300?

Question: Where was Ridley Scott educated?
Reworded: At which school or college did Ridley Scott study?

)";

}  // namespace silt
