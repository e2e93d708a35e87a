#ifndef DOPPIO_CORE_EXPORT_H_
#define DOPPIO_CORE_EXPORT_H_

/* Marks what the shared library exports. All else in it is hidden. */
#define DOPPIO_EXPORT __attribute__((visibility("default")))

#endif /* DOPPIO_CORE_EXPORT_H_ */
