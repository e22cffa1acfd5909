mod differential;
mod identity;
mod live;
mod merge;
mod support;
mod view;
mod windows;
