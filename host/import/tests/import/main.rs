mod scenarios;
mod traces;
