mod by_hand;
mod format;
mod merge;
mod scenarios;
mod support;
mod view;
