// The same sum, through PMI-2 alone: its store, its fence and its attributes.
#include <assert.h>
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    int spawned, size, rank, app, found, length, sum = 0;
    char key[PMI2_MAX_KEYLEN], value[PMI2_MAX_VALLEN];
    assert(!PMI2_Init(&spawned, &size, &rank, &app));
    assert(!PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found) && found);
    assert(!strcmp(value, "(vector,(0,2,2))"));
    if (rank % 2) assert(!PMI2_Info_PutNodeAttr("odd", getenv("SLURMD_NODENAME")));
    assert(!PMI2_Info_GetNodeAttr("odd", value, sizeof value, &found, 1) && found);
    assert(!strcmp(value, getenv("SLURMD_NODENAME")));

    sprintf(key, "rank-%d", rank);
    sprintf(value, "%d", rank + 1);
    assert(!PMI2_KVS_Put(key, value) && !PMI2_KVS_Fence());
    for (int other = 0; other < size; other++) {
        sprintf(key, "rank-%d", other);
        assert(!PMI2_KVS_Get(NULL, PMI2_ID_NULL, key, value, sizeof value, &length));
        sum += atoi(value);
    }
    printf("%d of %d on %s: %d\n", rank, size, getenv("SLURMD_NODENAME"), sum);
    return PMI2_Finalize();
}
