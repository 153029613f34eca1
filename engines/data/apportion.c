#include "engines/data/apportion.h"

void apportion(Claim *claims, int n, int total)
{
    for (; total > 0; total--) {
        Claim *best = claims;
        double highest = 0;
        for (Claim *claim = claims; claim < claims + n; claim++) {
            double priority = claim->weight / (claim->granted + 0.5);
            if (claim->granted < claim->available && priority > highest) {
                best = claim;
                highest = priority;
            }
        }
        best->granted++;
    }
}
