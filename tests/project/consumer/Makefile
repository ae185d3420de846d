CXX = $(shell pkg-config --variable=mpicxx cohort)
CXXFLAGS = -std=c++20 $(shell pkg-config --cflags cohort)
LDLIBS = $(shell pkg-config --libs cohort)

fit_line: fit_line.cpp
