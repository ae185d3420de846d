FC = $(shell pkg-config --variable=mpifort cohort)

fit_line: fit_line.f90
	$(FC) $(shell pkg-config --cflags cohort-fortran) $< -o $@ $(shell pkg-config --libs cohort-fortran)

# For another Fortran compiler. BINDING is the directory of its ISO_Fortran_binding.h.
MODULE = $(shell pkg-config --variable=fortran_sourcedir cohort)
BINDING = $(shell $(FC) -print-file-name=include)

fit_line_from_source: fit_line.f90
	$(shell pkg-config --variable=mpicc cohort) $(shell pkg-config --cflags cohort) \
	  -DCOHORT_FORTRAN_BINDING='"$(BINDING)/ISO_Fortran_binding.h"' -c $(MODULE)/cohort_f08_glue.c
	$(FC) -c $(MODULE)/cohort_f08.f90
	$(FC) $< cohort_f08.o cohort_f08_glue.o -o $@ $(shell pkg-config --libs cohort)
