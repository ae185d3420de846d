/* The release that these headers belong to. The build reads its version from here. */

#ifndef COHORT_VERSION_H
#define COHORT_VERSION_H

#define COHORT_VERSION_MAJOR 0
#define COHORT_VERSION_MINOR 1
#define COHORT_VERSION_PATCH 0

#endif
