PACKAGE = cohort
CC = $(shell pkg-config --variable=mpicc cohort)
CFLAGS = -std=c99 $(shell pkg-config --cflags $(PACKAGE))
LDLIBS = $(shell pkg-config --libs $(PACKAGE))

fit_line: fit_line.c
