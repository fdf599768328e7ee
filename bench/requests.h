#pragma once

// Calls `measure` on every rank with each of the words. A word @PATH stands for those that the
// rank reads from the pipe PATH.RANK, so that several jobs can take short turns and sleep between.
void for_each_request(int count, char** words, void (*measure)(char* request));
