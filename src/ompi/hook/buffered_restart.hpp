#pragma once

namespace weft::ompi {

// When pml/ob1 restarts a persistent buffered send that is longer than the eager limit, it sends
// from its freed copy of the first round's data. btl/ofi's limit is 4 KiB where TCP's is 64 KiB, so
// a program that was right on TCP would get wrong bytes. This gives each such restart a new
// request, as pml/ob1 itself does while the last round is unfinished. Call it at the end of
// MPI_Init.
void renew_buffered_sends_of_ob1(void* libmpi);

}  // namespace weft::ompi
