PACKAGE = cohort-onnxruntime
CC = $(shell pkg-config --variable=mpicc cohort)
CFLAGS = -std=c99 $(shell pkg-config --cflags $(PACKAGE))
LDLIBS = $(shell pkg-config --libs $(PACKAGE))

pool: pool.c
