//! Launches a program, accepts its processes, and decodes and joins their events.
