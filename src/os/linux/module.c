#include "os/module.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

bool bz_module_own_folder(char folder[BZ_PATH_MAX]) {
    static const char inside = 0;
    Dl_info info;
    struct link_map *map = NULL;
    bool is_shared = dladdr1(&inside, &info, (void **)&map, RTLD_DL_LINKMAP) && map->l_name[0];
    if (!bz_path_resolve(is_shared ? map->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = 0;
    return true;
}
