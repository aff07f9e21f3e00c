mod choice;
mod property;
mod scenarios;
mod world;
