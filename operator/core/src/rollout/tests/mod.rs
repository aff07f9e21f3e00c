mod choice;
mod gate;
mod property;
mod recall;
mod scenarios;
mod world;
