mod choice;
mod gate;
mod property;
mod scenarios;
mod world;
