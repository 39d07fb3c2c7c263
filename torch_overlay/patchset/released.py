"""How to know each released fix in a tree. `scripts/record-releases` writes this file.

`lines` are checksums of the lines that a fix added to its `paths`, on any torch, but for those in
`common`, which some stock torch has too. A tree has the fix if it has all of one of its `marks`.
"""

FIXES: dict[str, dict[str, str]] = {
    "all-gather-extension-late-hooks": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_param.py
            torch/distributed/_composable/fsdp/_fsdp_param_group.py
        """,
        "marks": """
            adb32997 adb32997+ea6d6a1f
        """,
        "lines": """
            adb32997 ea6d6a1f
        """,
        "common": """
            7cadd6f7 b5ec9dc3 f434bf1e
        """,
    },
    "all-gather-extension-padding": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_padding.py
            torch/distributed/_composable/fsdp/_fsdp_param.py
            torch/distributed/fsdp/_fully_shard/_fsdp_padding.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param.py
        """,
        "marks": """
            24e2e91b+4164d0be+f3ab723e 24e2e91b+799929a9+f3ab723e
        """,
        "lines": """
            052bb085 0e1c1cd4 0ffcdb38 12ebf417 14e17b2a 156a4030 16524bc7 16d539f4 18325fff
            18d2f3f1 1a602995 1b6c9655 1c3d391a 1fc66de0 2304edce 233e51b2 24e2e91b 250ba010
            26bc85e2 275766a5 27a79a60 29c6d29b 2a4cec36 2adada68 2ea604b0 314cf406 31e9d4a2
            35723e89 35f0b2ee 3951201d 3a1ce244 3a5fc119 3bc01a8b 3d4c18c0 3f95ca96 4164d0be
            423aff67 43c65529 443a2aa2 485074d2 4970e020 4dff6b49 4ee9f376 50af2ab0 52415b79
            556935fb 5aa67da1 5f096896 6614d70e 69bfd240 69f85c30 6c437476 6ca62085 6edd8575
            75fcd3e0 77dc7be5 78ea821a 7928a1c8 799929a9 7a12f571 7e7df77e 822fab85 827919a2
            82acace8 84f905a9 8697cbd0 89ee7b6f 8dadb105 90bcd69c 956f4a7f 95d0c794 963bb3ff
            97e34375 986b46a7 997a2a93 9ad403dc 9ba55886 a0ed35c0 a2506d11 a2953946 a4850556
            a6bf50fb ac7b014a ae741e77 b01d118e b0ff0b34 b3c94469 b5ebfd1d b7c14777 b901f473
            bb24d13d bb4fefe6 bf6e5b34 c2b14db8 c38aa01f c45dba41 c7e50a1d c9775a65 cba40679
            ce1ae05b cfaf99f8 d07d378d d0871158 d4309951 d4fe89f8 d50f99db d592ada3 d7d842ed
            d9141b8b e0611e0a e0f94c95 e25da53f e431e26f e444dc07 e46a1c86 e4941545 e92befec
            ec6af0c1 f03f4ba6 f17d6ccb f1c1e7b8 f368e1bf f3810cdf f3ab723e f40dd916 fa7fbaa8
            fad311d7 fe5c0211
        """,
        "common": """
            467b5c81 ce1ae05b
        """,
    },
    "container-casts": {
        "paths": """
            torch/distributed/fsdp/_common_utils.py torch/distributed/utils.py
        """,
        "marks": """
            4d6a24b2+8fb59d69+d2c9ee45 4d6a24b2+9c8f72bc+d2c9ee45
        """,
        "lines": """
            04524b15 0cd99967 1c2a2006 1cd39559 20f2c1fb 27d680a4 350c4357 399c65c7 4769df78
            493b37a0 4d6a24b2 611358b6 6b0bd21c 6ba18803 78c8f27a 8fb59d69 90864f9b 97a7a3f2
            98ee6a82 9c8f72bc 9daa5471 9eeb20e4 b13797b2 c0cfef3d c110e856 c41ef944 cf7f1d47
            d2c9ee45 d731f508 dbfc8dbd de997ef5 e1f5df4b f1de6b6b f6ec38c0
        """,
        "common": """

        """,
    },
    "container-copies": {
        "paths": """
            torch/distributed/_container_copies.py torch/distributed/_containers.py
            torch/distributed/utils.py
        """,
        "marks": """
            2cefdfb3+3be9fabc+d67edf59
        """,
        "lines": """
            012035eb 02532ce3 02ca8c66 049cfccb 04b8e370 05fce2c5 06d868c6 074cad37 07f32567
            07fa51b8 088400e5 09c51626 0abd897e 0ba40d6d 0cf2fcf4 0ed425dd 12eda23d 13f94a80
            18708aca 18929029 19b57e76 1b088135 1c1c5528 1d9fe922 1e5db80a 1eec4303 2155f490
            21f6d07c 21f7699c 223cc019 2324a808 23afd091 255f4844 2581fa6a 258aacd2 28675aa8
            28e231cd 2950afe0 29b41b5d 2a218804 2a3ac141 2a86c0b0 2a99e2cf 2b7301c0 2be1b350
            2cefdfb3 2d433a61 2e7c919a 318128af 31945e31 31bf8c22 350c4357 3578c9d9 35ca06d9
            36e00f0f 3707a639 377e44c7 3a0c610f 3a599438 3b097d68 3b68c8c4 3be9fabc 3cc7df13
            3d629f68 3d8faff0 3da457fb 3ebfc8b6 3fe20e20 3feb9d89 3ff0954a 416d0967 442e46be
            4437ef15 44498240 4489e992 459c8146 468f9666 4a7e0354 4ae4ce5e 4e81a984 50433653
            51cde3f9 51eada83 5203df17 529ca2bc 53888605 55cf4ebf 577c1ce2 57c6798c 57fdab76
            585fc86a 597ce973 5b423814 5d5c2d6e 5fdceab0 61212419 61a3df4b 62450ccf 62a98b14
            62e64225 62fa1ae1 64284133 6448a34d 649697f8 65bffef0 691e5852 694ea40a 69d4c552
            6a1d4740 6a9e0ce4 6ab7f9f9 6b72b1c3 6c47292f 6ddc56c3 6e075cda 708939fc 71d637fc
            71dc679b 7208332c 744bb40e 74e84da5 759ab584 76cd43c6 76e80c41 7753ff27 77efd2ff
            77f00aba 7900d99c 794b5cbc 7b6df092 7cbaf0f0 7ccdb9aa 7e5e67f7 7f86ee72 81813a45
            81ed711b 8243034b 824e1af3 83043e59 83339a5e 848b03ef 84adcae0 84ba75b0 87324a23
            89102728 8a37ade7 8a583632 8a7a55bc 8bc9f8b1 8c4b39b1 8d47aabf 8e5f629e 8e664aed
            934f0aef 956ccbaf 981945ed 99a0ff94 99ff4fea 9b068e9a 9ba1ffc0 9d210648 9ea9e20f
            9f310941 9fd9ad62 a129fc57 a2048e01 a35485eb a6058769 a7e54d36 ad319005 aeb26fb7
            af45943d afe7b211 b245078d b2cc4849 b417aa19 b4307894 b47e4e85 b4c9d598 b526c141
            b58fecc9 b5a5e9e4 b6a9f3ec b9562ebc b99dcbaf ba08dc49 ba160800 bae2f936 bb5963e9
            bc853103 bcbd3892 be213cbd bf0c39a8 c01377c1 c019b2d4 c0ed6ae4 c1729622 c64cc1e6
            c66e9e02 c6b03228 c77af92c c841808a c8b78faa cb888e4e cc1cda8e cd115a48 cd8f4f39
            ce747422 cf8f2a25 cf92a502 d24eed8f d3466e69 d34e9bc4 d38a0db1 d67edf59 d75a34da
            d787dd24 d7cf6481 d9552ec0 d961c0f5 d9fa1189 db81ac60 dbd31357 dbfc8dbd dc190287
            ddc83a43 de8eaf33 df1c6f2a dfb02a28 e0c31e34 e1a8a041 e1d31d99 e2107f0f e21fe413
            e418db60 e434cb43 e448f05b e5d9d328 e84cf11c e89bbd72 e8d46841 e90a711e e95b780c
            eaafcd1e ec1084b0 ee0d6fd2 eff67e05 f0f6fa23 f11d9f49 f31e5c53 f33b9254 f362e276
            f4be543d f4c24790 fc4e0853 fd11b3ee fd4174af ff244eae ff771d55
        """,
        "common": """

        """,
    },
    "container-outputs": {
        "paths": """
            torch/distributed/_container_search.py torch/distributed/fsdp/_runtime_utils.py
        """,
        "marks": """
            8352f6b4+a7ba0621+d942928c
        """,
        "lines": """
            0255db83 03a048bd 0759f94f 07f55bd4 086c803e 08c10200 0917ff8e 0c987621 0d1b1749
            0d9a823a 0e1edf41 0f25ed45 1183ed43 159888c3 1dfbedf4 1e9d6b7c 258aacd2 261c82ff
            27b5add0 2f8c67db 32887a3f 38b604db 38bdaf9e 3a8327a0 3ce2eea1 42358f1c 448b42cf
            4a8b23e6 4df65676 54075687 5703fcd2 58234f63 5b9a6b7c 5c6ebcf5 5ee76779 639786c3
            6655c1ae 6766d4e3 6799d861 6bb40e00 6f206fec 706cee20 70c7fa81 71828222 73fca711
            76f91a8d 77e1caa4 79fd3152 7dfe6ca6 80fbe361 8352f6b4 8896d047 8be7dabf 8d492839
            8db4a185 8f015216 8f9147dd 90ec7417 95b481cb 95f8ac39 973cf495 9a23531b 9d7d2622
            9e84c6bf a201c549 a3e0c286 a5207230 a67bdcb8 a7ba0621 a9e23d85 b0e466bf b3b549bd
            b5282978 b5a5e9e4 b60f30b8 b9127cef bcaa748a becf9d7e c02bab41 c0545678 c5a7302c
            cb9b66b9 cdef65d3 cef62eba d1583ae6 d6dd9083 d942928c db810bda dbfc8dbd dd80daed
            e60af6f0 e60c299b eeae3652 f577a09f f59e6050 f5c16b7c f73cc60f fa4e4d08 fa8501a7
            fad844e8 fb5f1c2e fd3df5dc fd9dee5f fe9c33b9
        """,
        "common": """
            b508fff7
        """,
    },
    "container-traversal": {
        "paths": """
            torch/distributed/_behavior_changes.py torch/distributed/_container_casts.py
            torch/distributed/_containers.py torch/distributed/_linked_inputs.py
            torch/distributed/_nest.py torch/distributed/fsdp/_runtime_utils.py
            torch/distributed/fsdp/fully_sharded_data_parallel.py
        """,
        "marks": """
            438f5ece+5c3085aa+9e59f996 4403ca8c+4c7429aa+5c3085aa
        """,
        "lines": """
            01400323 01438f64 018c0d1a 01929789 02532ce3 0287b9d3 02cfd959 033d82e9 0452d0ae
            047d28b5 04e0fc0f 05218c6d 0527fd8b 055b51d6 067c710a 06b62baa 0784d460 085c7432
            088acc13 08d1471b 08e44105 09eab1e2 0ad818d8 0b4afad6 0b8d84ad 0b8f3ab3 0b949098
            0be9ebcd 0c5edd5c 0d5bda18 0d9792eb 0d9f4e5c 0de10fd7 0e62f9cb 0f0a7640 0f2405f5
            0f334372 0f6161c1 0f717f69 0fda0ec9 0fe0ddba 0fed30cb 100b9ba0 1087a79c 1090bee9
            109c006e 10ac732d 1151c726 11c75a39 1285af67 12b7758d 13d65c0a 14123186 14819430
            1482c2e3 14fc779e 167caccc 167eb5f6 1803a7c1 1860ddca 1943e4b4 1aab502c 1acb21b2
            1acb5bb1 1b088135 1b3be91d 1be2020b 1bef34f7 1ce73bc1 1d341c99 1d711261 1dfbedf4
            1eb536f1 1eec4303 1f960d2a 20f993c9 2182403c 21942ab6 21ee0bea 22e5f787 230b7235
            23404847 23783d59 23d14934 2471c524 24cb9f5c 24cfee0e 250763ac 2531e23a 258aacd2
            25cd32a2 25ed22f3 261c82ff 26970169 26986211 272d9f35 27d8768f 2827a8d7 28b103c3
            28e231cd 2950afe0 29a99a19 2a864041 2abe1cc2 2b7301c0 2baf6994 2be1b350 2cb37304
            2cdce5e6 2dac46f8 2dff5764 2e1da15c 2fbb098d 2fc7f3d2 30052208 309374ba 30ea7e8c
            314a9f7c 31945e31 31bf8c22 3251c085 32887a3f 33d51738 33e9033e 35782cd8 35f4f2f2
            371c3d03 373deaba 379b6e93 37edb140 380234aa 381d9d4b 3996125e 39fbd6b9 3aa9a63d
            3b097d68 3bfb0fb1 3c1488da 3cc7df13 3d0d872d 3d4bc853 3d61d35e 3d6d2df7 3db2b23b
            3e06c90a 3e51efa8 3f103e0f 3fd37938 40192a04 40732221 4084ccee 40b57115 417c42d0
            41991591 4199a09d 41c93d7b 425f3022 431734d1 43520288 438f5ece 439e2085 43a0e742
            4403ca8c 442e46be 44498240 445d1634 4467496c 44a18174 44e69e02 455e0632 45704c65
            459c8146 45aac0dd 45be695b 4658684c 46794816 468f9666 46b669f0 470c822b 4721442c
            475805cc 4758646a 481aa76c 492e8c75 496100ec 49e33c56 4a035871 4a432186 4a6a12e4
            4c7429aa 4d52007c 4d6a24b2 4d93bc03 4dd83dce 4df65676 4e059f3f 4e318ac5 4e38b382
            4e81a984 4ea5ab97 501d0ec5 5107bb78 5125d310 51cde3f9 51d12602 520b8032 529ca2bc
            5325636b 53341b89 53415dfe 54075687 542a7fa7 5434f5a4 548c1281 54e773ef 551099d8
            5606fd53 561357b3 563c3771 56684d6a 566887f6 567d6cd8 56d3b070 57600571 577c1ce2
            5784a58a 579d7f53 57c6798c 58823a4e 590123f8 59596cb2 59e7072a 59fa9341 5b000be8
            5b423814 5b9a6b7c 5bfb82eb 5c1233f0 5c3085aa 5cbb6dc3 5cea8859 5d1f685c 5d79dcf3
            5d9f5d4c 5df0d6af 5efb7f0e 5f40b43c 5f56ecfb 5fecb789 606e08fe 60a6fbb9 616d50ee
            61c538c1 61fc3afe 61ffa8f4 625777cd 6268040c 6297879b 62a98b14 62e64225 62fa1ae1
            6333891c 64284133 655d199c 65b7531a 662b782d 665f507c 66babe6f 66ce17cb 66e51426
            66f6b0eb 6720c6bf 673a374e 673e7a52 67432889 675bc76b 676b4e8b 67e29932 6812d3a9
            6833d5bb 68525199 685ea606 68ebeb7c 6997ef58 6a98e8ff 6a9c2d7c 6a9e0ce4 6af5453d
            6c60533f 6c68bcef 6c9b8b45 6d6d7408 6d816e42 6d8a2fb5 6e30600f 6e9333f9 6f2e588d
            6f6f2b12 6f9d3ce2 6fb07235 708939fc 70bf4e15 70c7fa81 70d324d3 73355894 733be935
            7362dd93 73b381ea 73e95cf3 73fca711 7416753c 74d5ecf9 75571532 75fbee62 76682f04
            7753ff27 77742300 777b3e59 77efd2ff 77f00aba 782515bb 787999e8 78ce4db2 78dbf321
            794593ea 794b5cbc 79617307 7a6ee9cc 7a726e60 7a9d8257 7a9e212f 7b472fb3 7b686dae
            7baa9c90 7c12e480 7c3784fe 7c4d2821 7c588882 7c5ae270 7cbaf0f0 7ccdb9aa 7dafd884
            7dfe6ca6 7e3d375e 7e5e67f7 7f089a63 7f4c6e57 7f572a58 7f68685e 7f86ee72 800dd4c6
            801a6698 813d30ff 81813a45 81cffc7c 81ed711b 83043e59 840481ba 84dd9262 8500a16d
            852ae87c 85b6e595 85f22fc4 86c8668a 86fdc22a 870f3bfa 8718aaa0 880ba6f8 88dd5612
            88e5161e 88e671b4 88e9e399 894a4a43 8aa5edff 8bc6dbbb 8be7dabf 8c17aba0 8cb08dc6
            8d3ed263 8d47aabf 8e5f629e 8e664aed 8f41e7a8 8f9b82cb 90f7479b 91700351 92df37ba
            9341ebb7 9377ded4 93acdcc5 947dfacb 94caddec 952ba055 955090fc 955f8f08 96310eb1
            97004cc6 97308d29 977f7eaa 97b4869f 9804199c 9997d52b 9998a862 99f393e3 99fcc295
            9a2a073b 9a378c93 9a3ff7df 9a448fc0 9a7e2c91 9afa9186 9b792389 9bc85d68 9d2ab280
            9df9ee19 9e59f996 9f310941 9f75932f 9feb69a4 a0fda53a a1b33d3c a2048e01 a23654b3
            a2e2b4a2 a3264cad a363d1eb a38a1836 a3b8e67f a3d701a5 a3e0c286 a445e18d a5f0c4b2
            a6378d31 a6e1275f a7525169 a7746b43 a77c94cd a7d4091d a8541c92 a8df6ed6 a9abf4fb
            a9b34c8d a9c380a7 ab885fce ac0362e4 ac8cdfb7 ad319005 ad71162d ada41857 ae758fc5
            aebd1820 aee49238 af31047c b01e0ec9 b0aca461 b0bcf414 b0dfb00c b15abe39 b1898269
            b3701020 b3bc88a1 b3d60552 b40f75d9 b433d76e b526c141 b5481ec0 b5c0da4d b6f28a22
            b7445db0 b7d2d781 b82aefc6 b872b2e3 b8ccbdf7 b8e0d8e6 b8ecfa68 b9002428 b99d3f8d
            b9c15ad6 b9fbcf57 ba2b8079 ba32c894 ba9a6041 bb6ad2f5 bcfc44f5 bd038153 bd872f0d
            bdd0ab1c bddfd58b becaf6ac befbbf6a bf43a885 bf804f95 c01377c1 c019b2d4 c01b6af0
            c0545678 c077a0e7 c10d6d81 c23831f8 c2691cd3 c28c1070 c33d154e c39ef9cc c3e0df5b
            c44ddd52 c4e7f6f0 c51f121f c6048ea9 c6375174 c64cc1e6 c6b0ecb7 c809dc18 c8e6b5ef
            c9739959 c9caa314 ca71a400 cab3b0a2 cad59729 cb888e4e cc09da23 ccd31902 ccd469ad
            cd8f4f39 cda4c542 ce188fc2 cf4e15f0 cf737e66 cf8f2a25 cfae2a4b cfd921ff d03fe7b8
            d0b356cc d170d78f d2c30ac4 d2e6d48f d58c2db1 d67a577b d698c2cc d711e423 d787dd24
            d79262c1 d8030fc0 d835c34e d89b7513 d90c8fe2 d961c0f5 d9a445a9 d9ad0616 d9e2aebc
            d9f96259 da26d1de dad37a92 dba868dd dbfc8dbd dc24fd9e dc9895bc dda54dc5 de103b84
            de374821 e101e596 e13b60e4 e17b5943 e1dd0b6b e1e0f1f2 e1ef9e25 e2107f0f e2294a8b
            e24136d7 e276efae e27a1b36 e2bd8194 e2e4f578 e351d85c e3e20454 e418db60 e4eba454
            e527b00d e5d2bcee e60af6f0 e624679b e62a77f4 e764372b e78c1652 e80eace0 e8b56ccd
            ea2c4f19 ea381d42 ea45ede7 eaf5afba eb401157 eb650ae8 eb8dd5ae eba90c1b ebc076e1
            ec13dd46 ec52b185 ed0fa5ad ed3d5c93 ed990bc0 edc55518 edc991b7 ede563df ee0d6fd2
            ee95c408 eec24185 ef330143 ef7146f7 ef874397 f017db19 f039cc56 f11d9f49 f171c953
            f2a1f17e f2f4df88 f3559937 f4c24790 f59e6050 f73cc60f f77e7457 f8d6b12d f9839dc2
            f9b28f35 fa85c7ab fb2fb86b fb7ee57b fb9116ae fc2a3370 fc62af6b fc657da4 fd9ab371
            fe0422a9 ff0596a2 ff244eae ff62b83f ff68f52a ffa4a85c fff9475f
        """,
        "common": """
            42370bb2 88ecd03f b508fff7
        """,
    },
    "dcp-async-save-leak": {
        "paths": """
            torch/distributed/checkpoint/_state_dict_stager.py
            torch/distributed/checkpoint/_traverse.py torch/serialization.py
        """,
        "marks": """
            45d17764+55b41219+57bef38c 45d17764+57bef38c+95182eaa 55b41219+57bef38c+95182eaa
            57bef38c+95182eaa
        """,
        "lines": """
            031147db 39af7e80 45d17764 55b41219 57bef38c 95182eaa
        """,
        "common": """

        """,
    },
    "dcp-empty-param-group": {
        "paths": """
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            18ef493d+a4802b64+bef4a8a7
        """,
        "lines": """
            18ef493d 4ae0fac0 6d3d3976 a4802b64 bef4a8a7 d4a00586 e699e679 ebacc855 fb3d8990
        """,
        "common": """

        """,
    },
    "dcp-flattened-shared-params": {
        "paths": """
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            ab0a8ff0+d9d75392
        """,
        "lines": """
            ab0a8ff0 d9d75392
        """,
        "common": """

        """,
    },
    "dcp-flush-before-sync": {
        "paths": """
            torch/distributed/checkpoint/filesystem.py
        """,
        "marks": """
            5f45354c
        """,
        "lines": """
            5f45354c
        """,
        "common": """

        """,
    },
    "dcp-frozen-optimizer-state": {
        "paths": """
            torch/distributed/checkpoint/_frozen_optim_state.py
            torch/distributed/checkpoint/default_planner.py
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            06ad244c+ddf404a6+f30abff8
        """,
        "lines": """
            001aa067 033f28ae 03feeb47 06ad244c 0a5ac405 0b25856a 0ce8aef8 0d9d7014 13015353
            1602320c 19ae504a 19bf96fd 1d13c920 1f2b72fe 20950755 22ca1040 275e4fb8 28b99987
            2971ac02 2affbeaf 373dbb1e 37619480 3ccdaacf 3e291153 3f0bde27 3f57c40d 4152d1f9
            44cfe8cf 46eee083 527612d2 53003f8b 586cd05b 6a4a1a8a 776fb9c4 785b04f2 7cce9c58
            8401b4a4 8db356ec 982c8f94 9cf8eaeb 9e84ec04 a256595b a3892842 ad6c1cf6 b0143620
            b569cf39 b77936fa bde2ebe0 c3136be9 c341c285 c582ce66 c69e6114 ceb16495 cf281f3a
            d04e5fb4 d39a3e50 d9fa3b18 db363674 ddf404a6 e74315fc e95aeb1f ea36305d f0599018
            f093b8b4 f0a05745 f30abff8 f5488bdb f710f31c fcb07420
        """,
        "common": """
            1193679a 237f6c95 38d5e067 49df2bae 68135fd3 7169e13f afa6ade9 dd257554
        """,
    },
    "dcp-fsdp1-broadcast": {
        "paths": """
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            4a842b97+9f79f44e+f498ba52
        """,
        "lines": """
            4a842b97 9f79f44e f498ba52
        """,
        "common": """

        """,
    },
    "dcp-fsdp1-process-group": {
        "paths": """
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            9e7ec35a+b5305846+fab3d95b
        """,
        "lines": """
            6d735cc4 7cdc04e6 9e7ec35a b5305846 bdeb8cdb cd9ffd64 eb5f4b07 ecb8a79d fab3d95b
        """,
        "common": """

        """,
    },
    "dcp-initial-optimizer-state": {
        "paths": """
            torch/distributed/checkpoint/_initial_optim_state.py
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            40e6437d+7d358006+b302a726
        """,
        "lines": """
            03470899 0527f7c4 0667acf6 08d2a32f 0c52fe1e 0f95fd12 1d04ff14 2197bb79 23176df8
            27e7f6a7 28062ff0 2daf36e1 40e6437d 416d2458 48013fcd 49573b7c 498a24db 4f2eafdb
            5aa34878 65424f7e 7215e5e6 72c46bb3 7d358006 80f787fc 8693e6c6 87a28731 91856353
            97387634 9fdff46c a55516d0 af7e3022 b302a726 b7e86ec3 b91421a7 bca864ab bcefe49f
            beda9c3a c496ae08 c4cfa37c d089650b d2a37a05 dea7fa46 dee3d8f3 df24f985 e1f1de59
            e31e014b edbf5335 efa8d087 f878041d fadf31e2 ffe3b5bc
        """,
        "common": """
            49df2bae bd6d4ad2
        """,
    },
    "dcp-load-unstepped-params": {
        "paths": """
            torch/distributed/checkpoint/_unstepped_optim_state.py
            torch/distributed/checkpoint/default_planner.py
        """,
        "marks": """
            06c32508+7391438c+73a5aaef
        """,
        "lines": """
            002c0657 03e9ef90 06c32508 07e6be6a 0b0e55df 1a64ca4c 437a49f2 472cb329 4cd6086d
            5a63d4e0 6110ea31 64c212f4 64f4d4c7 7391438c 73a5aaef 7e623ea2 90907ca7 91b500e6
            94a5e090 97cf74d4 9ae40924 b20afa52 c53dd74d c629f57c d67ef38a f05a7871
        """,
        "common": """

        """,
    },
    "dcp-model-leak": {
        "paths": """
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            a8809acc
        """,
        "lines": """
            a8809acc
        """,
        "common": """

        """,
    },
    "dcp-non-strict-load": {
        "paths": """
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            355d9cb1+4d95db4f+d5e2b34c 3f1d7f1b+4d95db4f+d5e2b34c
        """,
        "lines": """
            355d9cb1 3f1d7f1b 4d95db4f 9c3f2a0f b8c881dd c6a44f1a d5e2b34c
        """,
        "common": """
            5df7da29
        """,
    },
    "dcp-partial-optimizer-state": {
        "paths": """
            torch/distributed/checkpoint/state_dict.py
        """,
        "marks": """
            2ab8e646+99a7d52f+d5d50202
        """,
        "lines": """
            291016eb 2ab8e646 3931aa19 8401b4a4 93d876f0 9717d58b 99a7d52f ad6c1cf6 bf1ac200
            d5d50202
        """,
        "common": """
            49df2bae 7f0b2d55
        """,
    },
    "dcp-plan-cache": {
        "paths": """
            torch/distributed/checkpoint/default_planner.py
        """,
        "marks": """
            29b68e26+8baf9241+cc59785c 8baf9241+cc59785c+fe23bb8c
        """,
        "lines": """
            29b68e26 8baf9241 9343f3a8 cc59785c fe23bb8c
        """,
        "common": """
            49407b53 8d96ebb4 9f6d65cb
        """,
    },
    "dcp-read-error-deletes": {
        "paths": """
            torch/distributed/checkpoint/_fsspec_filesystem.py
        """,
        "marks": """
            0205e9a8
        """,
        "lines": """
            0205e9a8
        """,
        "common": """

        """,
    },
    "dcp-returned-metadata": {
        "paths": """
            torch/distributed/checkpoint/filesystem.py
        """,
        "marks": """
            e9d3d6d9
        """,
        "lines": """
            e9d3d6d9
        """,
        "common": """
            e232878d
        """,
    },
    "dcp-stager-reuse": {
        "paths": """
            torch/distributed/checkpoint/_state_dict_stager.py
            torch/distributed/checkpoint/staging.py
        """,
        "marks": """
            39af7e80+45d17764+5c46cbad
        """,
        "lines": """
            39af7e80 45d17764 5c46cbad
        """,
        "common": """

        """,
    },
    "dcp-writer-thread-errors": {
        "paths": """
            torch/distributed/checkpoint/filesystem.py
        """,
        "marks": """
            007a53b1+6e0deb6c+9578ce95
        """,
        "lines": """
            007a53b1 6e0deb6c 9578ce95
        """,
        "common": """

        """,
    },
    "ddp-container-outputs": {
        "paths": """
            torch/nn/parallel/distributed.py
        """,
        "marks": """
            54580bca+c8d3fa4f+e108d0e4
        """,
        "lines": """
            00eb53b0 05ccf4f6 09aca007 0ca43507 29e7df93 2b5262a5 2c41577e 2d5655ef 2d6cc478
            3e07d334 3e465c8a 451dee22 487c9a2c 4a6a1bc0 54580bca 576bbab6 5c2144c6 5da94d81
            6071c24d 6196f2fa 627baafc 6454f03f 694f494c 7becc6cd 7f3a38dc 88677edb 939fa7d3
            9c907287 9ccab8a6 a26274ad abad9a40 b01227e6 b1b77701 b8f1e3b3 c3f4c36d c8d3fa4f
            c9767490 d18ac04e d8d483dc d91914b0 e108d0e4 e370416e e611b41c f44c1c4c ff7605e9
        """,
        "common": """
            bbadb5be
        """,
    },
    "ddp-containers": {
        "paths": """
            torch/distributed/_composable/replicate.py torch/nn/parallel/distributed.py
        """,
        "marks": """
            5e3c1d94+675dbc81+bbacfb62 d165ead6+e9523b89+f8738074
        """,
        "lines": """
            064c61aa 07459be0 12d4399d 1a1598cd 1a649a97 1f2403a3 1f88afdd 211bd7d7 214d4f4e
            36b992a8 398eda77 40191123 451dee22 4812d6db 4c527381 5237d631 535c47a9 576bbab6
            5b35251a 5e3c1d94 6251488e 627baafc 675dbc81 68b9cb26 6fef5b9a 71c1f4a2 739d5d88
            752c3555 8741346b 89a87445 927632a3 92b799b9 96c57cf9 99ebe718 99ee3ceb 9a4b1ef8
            a8135832 ab8bf8c6 b3dd46b6 b4a02b2a b57b2653 b8f1e3b3 b9ab3bc9 bbacfb62 bfa38c8b
            ca758e7a cd97b340 cda8782e d07744d0 d165ead6 d3fa522b d91914b0 d9ff4197 dbc4a952
            e15b8095 e3491887 e6720f38 e9523b89 eb6bcc71 f459ae86 f603733e f8738074 f913e52d
            f960aaba fcef17c0
        """,
        "common": """
            380c7dfa aa160e7a ed229545 f0136f2a
        """,
    },
    "ddp-dataclass": {
        "paths": """
            torch/nn/parallel/distributed.py
        """,
        "marks": """
            2eef6bc1+6b6012e0+c9dcfe21
        """,
        "lines": """
            2eef6bc1 6b6012e0 c9dcfe21
        """,
        "common": """

        """,
    },
    "ddp-inference-buffers": {
        "paths": """
            torch/nn/parallel/distributed.py
        """,
        "marks": """
            98e99ffc
        """,
        "lines": """
            98e99ffc
        """,
        "common": """

        """,
    },
    "ddp-quantization-hooks": {
        "paths": """
            torch/distributed/algorithms/ddp_comm_hooks/quantization_hooks.py
        """,
        "marks": """
            3e3b67f7+f9c61fef
        """,
        "lines": """
            3e3b67f7 f9c61fef
        """,
        "common": """
            133c4e06 3c37b9bd 3df5d38a
        """,
    },
    "ddp-static-graph-no-sync": {
        "paths": """
            torch/distributed/pipelining/stage.py torch/nn/parallel/distributed.py
        """,
        "marks": """
            6d42f484+94ad0cba+cf8a35b6
        """,
        "lines": """
            0bdca1d5 12e9d8ed 26112d7a 2cfdc358 351b154b 42129a0d 444997cb 4e714865 5c646ae7
            65153030 6d42f484 731dc68d 7576f74f 819054db 8278ba7b 860b7850 870b25d4 889976f6
            8d113778 94ad0cba 96d941d8 a0b17027 abf67fc2 bd2857d1 c216d5ab c66b841b cf8a35b6
            e66a83d8 e8b9c75d ed1e44a8 f225bf5e fa0ee410 fa187fd7
        """,
        "common": """
            5fba74ae b01a1676
        """,
    },
    "ddp-static-graph-unused-output": {
        "paths": """
            torch/nn/parallel/distributed.py
        """,
        "marks": """
            2999a205+512c6786+a5e65c67
        """,
        "lines": """
            07357f57 23e57189 24ef0476 2999a205 2ad68ff4 2d9f0409 3b32480e 3ba48ef2 457980b8
            512c6786 55bfaf4a 63f91928 8cdae22b 8d8c6999 a5e65c67 ae3d2bb9 cd8b4faf d1fbbed3
            e1caa41b ecae0469
        """,
        "common": """
            6129d96d aa8c43f7 e0345bee
        """,
    },
    "ddp-two-forwards": {
        "paths": """
            torch/nn/parallel/distributed.py
        """,
        "marks": """
            47e1170e+4bb023de+595343c5 4bb023de+6cabdf50+bffd4a58
        """,
        "lines": """
            02e28dfb 47e1170e 4bb023de 595343c5 6cabdf50 bffd4a58 fbf326c9
        """,
        "common": """
            e5aa7863
        """,
    },
    "forward-without-inputs": {
        "paths": """
            torch/distributed/utils.py
        """,
        "marks": """
            de997ef5
        """,
        "lines": """
            de997ef5
        """,
        "common": """

        """,
    },
    "fsdp1-clip-mixed-dtypes": {
        "paths": """
            torch/distributed/fsdp/fully_sharded_data_parallel.py
        """,
        "marks": """
            20477c21
        """,
        "lines": """
            20477c21
        """,
        "common": """

        """,
    },
    "fsdp1-hybrid-buffers": {
        "paths": """
            torch/distributed/fsdp/_init_utils.py
        """,
        "marks": """
            c5937165+cf804f8f+e1df2659
        """,
        "lines": """
            c5937165 cf804f8f e1df2659
        """,
        "common": """
            e950b114
        """,
    },
    "fsdp1-hybrid-one-rank": {
        "paths": """
            torch/distributed/fsdp/_init_utils.py torch/distributed/fsdp/_runtime_utils.py
        """,
        "marks": """
            db384e7c+f103c9f1+f670198e
        """,
        "lines": """
            53e5c2a3 db384e7c f103c9f1 f670198e
        """,
        "common": """

        """,
    },
    "fsdp1-idle-unit": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py torch/distributed/fsdp/_runtime_utils.py
            torch/distributed/fsdp/flat_param.py
        """,
        "marks": """
            92563982+c38d29ef+ce7c02fc
        """,
        "lines": """
            1565ece9 1b42b5f8 36df38e9 43a86b0c 49841377 5eee3c4e 92563982 c2225dff c38d29ef
            ce7c02fc d63b64e7
        """,
        "common": """
            30a424e0 d81ce9c7 edc490c6
        """,
    },
    "fsdp1-no-shard-offload": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py
        """,
        "marks": """
            17631c21+46d306ed
        """,
        "lines": """
            17631c21 46d306ed
        """,
        "common": """
            52d9e912 a890de01
        """,
    },
    "fsdp1-summon-on-cpu": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py
        """,
        "marks": """
            27b85a42+442c6ed6
        """,
        "lines": """
            27b85a42 442c6ed6
        """,
        "common": """

        """,
    },
    "fsdp1-view-outputs": {
        "paths": """
            torch/distributed/fsdp/_runtime_utils.py
        """,
        "marks": """
            7305cc73+8b9ab101+dd55f5df
        """,
        "lines": """
            7305cc73 8b9ab101 dd55f5df
        """,
        "common": """

        """,
    },
    "fsdp2-container-copies": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_param_group.py
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/fsdp/_common_utils.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            3d6f1a95+5701a470+8ce4fb12 410b008a
        """,
        "lines": """
            3d6f1a95 410b008a 44d5233f 45df1172 4844c4fb 5701a470 8ce4fb12 dbfc8dbd
        """,
        "common": """
            4b80ac2b 74ddc30e
        """,
    },
    "fsdp2-container-inputs": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_backward_order.py
            torch/distributed/_composable/fsdp/_fsdp_param_group.py
            torch/distributed/fsdp/_fully_shard/_fsdp_backward_order.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
        """,
        "marks": """
            0344b4fe+afebfb65+bea72209
        """,
        "lines": """
            022263df 0344b4fe 04bf0717 1045c3cc 131d7457 1ab101ce 1f7f194d 27c002ca 2b679fe1
            2b7c4817 389071f4 3d35a850 4010f2bb 4329206e 4edb1902 514c637a 5b29b504 5d0e367e
            618f5347 63616459 6403b6d5 643e2266 69973cc3 6e491f26 6ed16b5a 705504e2 74e2536d
            76eb0bf2 79402e25 7c48f885 7daff82c 7f690c31 8ac6c643 8b0095bb 973bee3e 99c1c755
            a167b655 a1838dfb abdf9443 acd26dcd afebfb65 b57d435c bea72209 c20e2e70 c3f75632
            c5091874 c88c5f64 c8dcbebd cded7403 ce4bf80e d21b6195 d48c98e9 d8d1eddf e070dba3
            e3d9760e e847ab89 eb211752 f4bd2e62 f86d9d17 fb677964 feb065d9
        """,
        "common": """
            0162fb77
        """,
    },
    "fsdp2-container-outputs": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            1c95bdb7+3e465c8a+afbf8152
        """,
        "lines": """
            1c95bdb7 3e465c8a 864ef5d3 afbf8152 b362aef4 e603bfa6 fe2032ac
        """,
        "common": """

        """,
    },
    "fsdp2-containers": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_param_group.py
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/_composable/fsdp/fully_shard.py
            torch/distributed/_composable/replicate_with_fsdp.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
            torch/distributed/fsdp/_fully_shard/_fully_shard.py
        """,
        "marks": """
            123fd37f+4d6a24b2+f4097b60 1c27d192+46bf785b+d2561118 1c27d192+6ef357d4+d2561118
            1c27d192+d2561118+fda850b5
        """,
        "lines": """
            03f669a2 0431cf73 051a8fbe 09b1c1fb 0b1b22db 0c4e0260 123fd37f 160dd9c1 16d27767
            1768ba83 1c27d192 1cee72d0 22e5f787 26f4a8d5 2ebb9d63 2f7ce788 3020d6dc 350c4357
            3529f2d7 3821171c 3ac41b84 3aefaf8b 40069009 401a1bf3 443314f8 46bf785b 4c8a08be
            4d6a24b2 4f152a74 5349fe71 5490194c 61886063 6189ba40 6431e4ce 648fe915 6b60897d
            6ef357d4 70a323bc 71e6f5f1 72e9e83c 751f6785 753b865f 76ad06cd 77b0fff5 79d37c5e
            7bad3931 7fe593f2 8256a357 82e1d35e 84ad895c 8687921a 86f0950a 8a2e86e2 8d04dbf9
            9004a104 989ae940 a1f6b634 a540c0b0 a91baf04 aa1eaf15 accadc09 ad16e9aa afd116e2
            bff152d0 c200882b cbb1fe54 d182e03e d21f4a0b d2561118 d2f3ebf3 dbfc8dbd dc54f90e
            ddb04763 e4cf132f e6730e9b e75d52e5 e994208c ea14aa82 edcd7589 f134255e f4097b60
            f6341e18 f7805d2d fda850b5
        """,
        "common": """
            07265fdd 4025ebe8 42370bb2 4a959890 748ea17b 8ac0b846 9088f5a7 a11d4f38 a2cc41bd
            ba7965c9 c6f0e6cb d4bc6aa1 e09cbe64 edec41b2
        """,
    },
    "fsdp2-dataclass": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_dataclasses.py
            torch/distributed/_composable/fsdp/_fsdp_param.py
            torch/distributed/_composable/fsdp/_fsdp_param_group.py
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/_composable/fsdp/fully_shard.py
            torch/distributed/_composable/replicate_with_fsdp.py
            torch/distributed/fsdp/_common_utils.py
            torch/distributed/fsdp/_fully_shard/_fsdp_dataclasses.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
            torch/distributed/fsdp/_fully_shard/_fully_shard.py
        """,
        "marks": """
            6152ac2d+6ef357d4+c094f766 63c3c5bf+68089b37+afebfb65
        """,
        "lines": """
            02a35822 02ab5846 030d3696 0389d7aa 051a8fbe 05226ad7 06739cb8 067c710a 087ec995
            08f75e3b 09052d57 09b1c1fb 09b3d423 0a01babd 0a66d657 0a9bc50d 0af0c435 0b1b22db
            0c4180f2 0c4e0260 0c7a5785 0f5417fa 0f78e3d3 10526e8f 10d4cb65 1214b014 123fd37f
            15f4b8b7 169a8d12 18a1ef45 1b565c9b 1c862bc3 1dd1870f 1e21a9b1 20dba110 20ede260
            21b31714 21f6aa89 229f88e5 23404847 2527221b 2555077a 26439963 26f4a8d5 2717097f
            2792d730 281de676 28c8d018 2a4c2069 2baf6994 2bbcf367 2be5d305 2d9c2964 2e9d9588
            3017ec00 32ceb21d 333c92c8 350c4357 375efc03 3821171c 38371e9e 394bd984 398ad9ae
            3ac41b84 3aedba5c 3aefaf8b 3c3d4d65 3d5b3afb 3f595509 40069009 401ece8b 40925802
            41d40a1a 420bd113 437d6bfe 43edf8e4 443314f8 44396fb2 46cf8a12 48454fbd 484ca9a7
            488e022b 48f8c5f7 49889f67 4a1dd6aa 4bbf7d99 4c961711 4d3d20d3 4e38b382 4e597ef0
            4f152a74 518d489c 524317d8 543fb2d3 55878e4f 56286793 585dd510 58859402 59db6efa
            5a35d87a 5b5eeb01 5b9a198a 5e4b8ea6 605d3e6f 60c672a9 60da47b2 6152ac2d 61886063
            6297879b 63c3c5bf 6431e4ce 68089b37 68e5031b 699ae0e3 6a98e8ff 6b6e8591 6bdd9c7f
            6d688507 6e491f26 6e52b496 6ef357d4 717bee3a 717d5c4c 751f6785 752a17ca 753b865f
            77584726 77b0fff5 77e032e2 7c7bb6bc 7da2a58f 7f7c4b63 7fa320ab 810bf2fd 81e7ad57
            82323c5a 827cdb26 82e1d35e 8339b1e0 841a54a2 84dd9262 86633a10 879d8c9c 88085f6b
            8848b8e3 8a2b64de 8a601859 8a77a25e 8b5505e9 8bd721f6 8c092a87 8d04dbf9 8e6aa187
            8e9493a3 8e97408c 90000efd 9013bab3 920860d9 929df453 92f6b62b 9568aa8e 95b4bbfd
            95cdf759 95e10191 97717f21 97997d2b 989ae940 995279bc 996845eb 99846849 9998a862
            9a1f3c8c 9af79770 9c2f877b 9e073bb0 9f5acf02 a08aba3f a167b655 a16fa6eb a2db46c8
            a5733075 a573f2dd a6d14b1a a8a225cc a91baf04 a9e59eee aabf5ed5 aad297e2 aaf77fac
            ab3826ae ab79562e ac8ab2ee aebd1820 af1de762 afebfb65 b12393de b198ac9e b1cfaffb
            b4cd6b5c b5481ec0 b7c9f87b b9eafdff ba3919ce ba9f7438 bdc4180f bf5cdd38 bfdc3717
            bff152d0 c094f766 c10d6d81 c172ffe1 c200882b c2069b04 c435f5bd c49f2c7c c74f548b
            c7f712ef c93e39c0 ca7618e5 cb4e25d3 cbb1fe54 cc1a0b77 d01451b4 d1351661 d1650dfe
            d182e03e d2d8a6dc d71904cc d733bc3e d7debc13 d81d63b4 d8baf517 da7585c0 dbfc8dbd
            dc0ecfd7 dc54f90e ddb04763 dea87063 e090aa31 e0921872 e0f41bb2 e1a9c995 e2e4e0a7
            e4cf132f e874ef51 e994208c e9cadb0a ea14aa82 ea91e3c9 eca94bde ed58900f f0469b49
            f08134c7 f1166b06 f2a1484b f36b9f9c f6341e18 f64773b6 f6fc35fa f7805d2d f8f60a70
            f94227be f9e0a751 fa7249c8 fa9ad68f fc81f222
        """,
        "common": """
            0162fb77 19da9b0f 26a4e25e 42370bb2 4a959890 6fdfab72 748ea17b 77b47d04 8ac0b846
            8c1303b9 a11d4f38 a2cc41bd ba7965c9 d4bc6aa1 e09cbe64 edec41b2
        """,
    },
    "fsdp2-divide-factor": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_collectives.py
        """,
        "marks": """
            0c4f88c1 983ac053
        """,
        "lines": """
            0c4f88c1 983ac053
        """,
        "common": """

        """,
    },
    "fsdp2-frozen-dtypes": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_param_group.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
        """,
        "marks": """
            0a65f0d2+1d22d243+40d72375 8249d345+ae0fb452+e4739175
        """,
        "lines": """
            0a65f0d2 1d22d243 40d72375 4fa03bc6 7324d5ee 8249d345 a602bbf8 ae0fb452 cc81dc3c
            e4739175 e6d0ab5b f356ae2e
        """,
        "common": """
            0de1241f
        """,
    },
    "fsdp2-gloo-division": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_collectives.py
            torch/distributed/fsdp/_fully_shard/_fsdp_collectives.py
        """,
        "marks": """
            1722826e+697b489c+8e81b0af 35c6b631+697b489c+8e81b0af 42c98810+697b489c+8e81b0af
            697b489c+8e81b0af+ed3e749a
        """,
        "lines": """
            0e9b2661 1088e9eb 1722826e 35c6b631 40417a80 42c98810 4b626f29 697b489c 6b88a06d
            83053f30 8e81b0af bf9e1cfe c111d718 c3a8c823 d5aa4f13 da52cb38 ed3e749a
        """,
        "common": """
            811f4e4a
        """,
    },
    "fsdp2-hsdp-partial-reduce": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
        """,
        "marks": """
            49a31ce7+b0570285+daf31165
        """,
        "lines": """
            10db4762 11588c0d 1446cc61 1d07d11d 21904d2e 2d6ca801 349e370a 443a88bd 49a31ce7
            51853666 58597afa 5ee7ba56 6176bcf2 6fe7b345 722b0dcf 751be34e 77a9b7da 80f427e2
            81a9c616 8bdda526 8d2b4e1a 919727da 91fc10aa 92da1abc a85eb1db a9479fec b0570285
            bb340f82 c14a808d c51149dc d0975e1a d3c8d134 daf31165 e126feff e42a72b8 ec14106c
            f6075d47 f66cff21
        """,
        "common": """
            3090f516 ba60ea61 bdd30b30
        """,
    },
    "fsdp2-idle-module-list": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            5597e9ab+969c11ae
        """,
        "lines": """
            5597e9ab 969c11ae
        """,
        "common": """
            5705d3cc
        """,
    },
    "fsdp2-idle-unit": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            51dbf3e6+5f6eaa8b+fa20a395 5c0b239d+b0570285+daf31165 cc7ee5a5
        """,
        "lines": """
            0976bc0c 0cc38764 10db4762 11588c0d 1446cc61 1d07d11d 1ef6ff0e 21904d2e 2d6ca801
            349e370a 3d0db83a 443a88bd 49a31ce7 51853666 51dbf3e6 557eb35c 5597e9ab 58597afa
            5c0b239d 5d35b78d 5ee7ba56 5f6eaa8b 6176bcf2 6f8ac480 6fe7b345 722b0dcf 751be34e
            77a9b7da 78d3dee9 80f427e2 81a9c616 8bdda526 8d2b4e1a 919727da 91fc10aa 92da1abc
            969c11ae a85eb1db a9479fec b0570285 b80fe9e5 bb340f82 c14a808d c51149dc cbbb9ac4
            cc7ee5a5 d0975e1a d3c8d134 daf31165 e42a72b8 ec14106c f500078d f6075d47 fa20a395
        """,
        "common": """
            3090f516 3bcaddaf 5705d3cc 7cadd6f7 ac4d5fc5 ba60ea61 bdd30b30
        """,
    },
    "fsdp2-integer-params": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_param.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param.py
        """,
        "marks": """
            9613b462+a6b52d88+f734858f a6b52d88+f734858f
        """,
        "lines": """
            9613b462 a6b52d88 f734858f
        """,
        "common": """
            25ae8928 50e857a2 66ceb5c1 c632534e feda6c2e
        """,
    },
    "fsdp2-mixed-grad-dtypes": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
        """,
        "marks": """
            02bf0dd9+0bbb7729+aaafa219
        """,
        "lines": """
            02bf0dd9 0bbb7729 0efde60f 2262cc21 258f0148 341bc821 42dbaea8 4542e312 50c80ab2
            5ee7ba56 8d2b4e1a 94f6ff24 a4af203d a706d9b3 aaafa219 b7b030ce c14a808d d1e9c101
            d3840f33 dbd6615b e0396be1 ec14106c ed865df3 f6075d47
        """,
        "common": """
            3090f516 ba60ea61 bdd30b30
        """,
    },
    "fsdp2-offload-hooks": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_collectives.py
        """,
        "marks": """
            4929e64b+76dfeb46+ae78ecd7
        """,
        "lines": """
            4330d0a0 4929e64b 76dfeb46 ae78ecd7
        """,
        "common": """

        """,
    },
    "fsdp2-one-rank-unshard": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
        """,
        "marks": """
            28bdeea9+a9c91cc9+c4ca7cb2
        """,
        "lines": """
            122238d3 28bdeea9 786cb8b5 a9c91cc9 c4ca7cb2 efe7df99
        """,
        "common": """

        """,
    },
    "fsdp2-partial-module-list": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            3ec6d7e4+4a7eb688+b275376b
        """,
        "lines": """
            06163cfe 21d54bc4 26512fed 3a5a4816 3ec6d7e4 4a7eb688 5ba209b3 ae7ff79a b275376b
            f16c5af4
        """,
        "common": """
            0a5c2d1c 0f1c4ae7 69674345 e4620c4d
        """,
    },
    "fsdp2-pending-all-gather": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
        """,
        "marks": """
            0cc38764+5d35b78d+d543306b
        """,
        "lines": """
            0cc38764 1ef6ff0e 557eb35c 5d35b78d cbbb9ac4 d543306b
        """,
        "common": """
            3bcaddaf
        """,
    },
    "fsdp2-rank-mismatch": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_grad_agreement.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
        """,
        "marks": """
            6d62a271+73fec2cc+e6c257bf
        """,
        "lines": """
            0e8eb09b 1212003d 12159073 15305b88 27be04d7 284fbd74 317494ca 3337cccb 362efef6
            36336281 38da4f38 3918e76a 4804907c 48b5b5b7 48c8e92d 49c69662 4fac5099 552d4c1d
            58a78bbc 62c2bd3a 6d53f18c 6d62a271 70b1d023 7128193f 72ed5a98 73fec2cc 7572365b
            771f3a69 796fca54 7ad76143 7b7d4178 7f3f5b67 7f863533 87fa3402 88066a67 97ead218
            9b46b072 a67aa5e4 a8b3bc4f a9c3121f aa22660a afa67530 b1115121 b81519e9 bbd48924
            bbe25ca1 cddd351f cee144b0 d906b348 dfad3cab dfb2657f e6c257bf e9cba2d6 f3aa81a6
            fbb55937 fdb194e5 fe4628a8 ff51534f
        """,
        "common": """
            0162fb77
        """,
    },
    "fsdp2-recompute-casts": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """

        """,
        "lines": """

        """,
        "common": """
            142eaf31 200488d1 4025ebe8 41781d3a 5960d01d 76a1f3b5 78ed81fe 87314fd8 a2cc41bd
            a4f7ddfa b0cf2964 ba7965c9 c3345064 c33ae2d3 c45da509 f369f6e9
        """,
    },
    "fsdp2-recompute-reshard": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            b653ea1e b653ea1e+b87741cf
        """,
        "lines": """
            b653ea1e b87741cf
        """,
        "common": """
            5e048464
        """,
    },
    "fsdp2-recompute-unshard": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            05226ad7+3578ea7d+ad86d0dc
        """,
        "lines": """
            05226ad7 3578ea7d 4ba04758 ad86d0dc
        """,
        "common": """
            aef12c48
        """,
    },
    "fsdp2-stale-shards": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param.py
        """,
        "marks": """
            294950de+4b8870cd+56d980b8
        """,
        "lines": """
            294950de 2f151c33 459ca0f1 4b8870cd 4fee3e0c 56d980b8 6cdb176a 72a79872 86b76651
            a415e778 fc55d50b
        """,
        "common": """

        """,
    },
    "fsdp2-tensor-parallel-dtype": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param.py
        """,
        "marks": """
            22c523a7+7a91ac02+a61d8c15
        """,
        "lines": """
            222beede 22c523a7 7a91ac02 7c2d1bbb a61d8c15 e5ec26f9
        """,
        "common": """
            8e3e0d6d c907bf11
        """,
    },
    "fsdp2-tied-weights": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_param.py
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            b677eaeb+cd06a6e9+feb3410a
        """,
        "lines": """
            007a63cf 129409d2 2b943c8e 2df9d830 419e780d 43581502 57ae175c 6fa4a294 75788bcc
            87c98881 95b24acf 95dc5a8d b677eaeb cd06a6e9 da3e5063 e3b38261 fd472165 feb3410a
        """,
        "common": """
            239279a9 2424f0d6 42cf9ff2 98c63570 a86e5910 be9d3a4b bec84fc0
        """,
    },
    "fsdp2-unused-params": {
        "paths": """
            torch/distributed/fsdp/_fully_shard/_fsdp_param.py
            torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py
            torch/distributed/fsdp/_fully_shard/_fully_shard.py
        """,
        "marks": """
            a011b16d+f7cc6719+fd0e8ab7
        """,
        "lines": """
            127f4061 18b3a263 79e80ce3 81e6e97e 842c176c 9b698d5b a011b16d ad68a399 d68ccaa2
            ec0262a9 f7cc6719 fd0e8ab7
        """,
        "common": """
            0bdd6455 45bf16d4 66cb83cb 883b4916 8ad41482 aa30f4e6 ab0d158c b5870af3 c42c70cd
            cb22dbe5 d83b3a64
        """,
    },
    "fsdp2-view-outputs": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_state.py
            torch/distributed/fsdp/_fully_shard/_fsdp_state.py
        """,
        "marks": """
            c71c2fde+dd55f5df+f2e099fa
        """,
        "lines": """
            030073d0 07a1dd64 2e6e95ac 9c9613ce c71c2fde dd55f5df f2e099fa
        """,
        "common": """

        """,
    },
    "nested-sharded-state-dict": {
        "paths": """
            torch/distributed/fsdp/fully_sharded_data_parallel.py
        """,
        "marks": """
            0b9da729+488015a6+9b75e8e4
        """,
        "lines": """
            00040392 001e4319 02d0330b 02d1f113 06fbcb5e 0b9da729 12a54bd4 132602f0 1a9972cc
            1c537415 26cdc243 2a174e43 2b962642 2fafb739 34594b27 36637fc6 3a485099 3a67f806
            3dc7674a 409fc9e7 488015a6 48c8e552 507c3e07 5b34672b 5da8180e 5efe827d 6489dcdb
            749172c7 7a63a94a 816764e9 825ba325 8b140435 8d5e8bf7 92c9c6e2 989ecc08 9b75e8e4
            9f1a0f7b a0e1ce1d a35a4167 ab918150 b727d35c b9bea1d2 be4cf04d bedd15c8 bf924287
            c3b754c3 c3d65171 c62f79eb c6acc3dd cec10417 d327a7a8 d3b4dde7 d69d12b5 d78e2c3a
            d848063c da036627 dca598d3 df298b91 e2efbf2c e31b7eb2 e3db8bea e582cee8 e606a272
            e9d35898 ea342652 f19240f0 f1ace393 f2a2881a f5bf9102
        """,
        "common": """
            19263891 5ea9eb64
        """,
    },
    "no-shard-grad-mask": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py
        """,
        "marks": """
            4fd84d7b+7f2d8bc1
        """,
        "lines": """
            4fd84d7b 7f2d8bc1
        """,
        "common": """
            2224072c
        """,
    },
    "no-shard-grad-strides": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py
        """,
        "marks": """
            6bef150f+b0b24475+cd3ebf2b
        """,
        "lines": """
            6bef150f b0b24475 cd3ebf2b e196a943
        """,
        "common": """
            0fd49b6d
        """,
    },
    "no-shard-writeback": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py torch/distributed/fsdp/flat_param.py
        """,
        "marks": """
            507a06e0+66b9980b+8f405a8c 507a06e0+9c44af12+f455728a
        """,
        "lines": """
            026a6d62 19f07229 1d25d5bf 27ae7bc0 298ad009 33eba5fe 507a06e0 66b9980b 72eb57d4
            7b44a8f8 8b4bf776 8c0c3d62 8f405a8c 944bef15 9c44af12 c56c6774 e0072642 ea43870c
            f28dd52c f455728a
        """,
        "common": """
            0fd49b6d 15485064 2224072c 337e6256 509b91fa 7acf0cd9
        """,
    },
    "no-shard-writeback-layout": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py
        """,
        "marks": """
            33eba5fe+66b9980b+f184ee35
        """,
        "lines": """
            026a6d62 19f07229 1d25d5bf 27ae7bc0 298ad009 33eba5fe 5d7a8fc1 66b9980b 72eb57d4
            7b44a8f8 8b4bf776 944bef15 a770290a b8945421 c56c6774 e0072642 f184ee35 f28dd52c
        """,
        "common": """
            509b91fa 7acf0cd9
        """,
    },
    "no-shard-writeback-shapes": {
        "paths": """
            torch/distributed/fsdp/_flat_param.py
        """,
        "marks": """
            2898f4eb+64d507bc+d1565274 2898f4eb+6bef150f+b0b24475 507a06e0+b0b24475+f184ee35
        """,
        "lines": """
            026a6d62 1922b32c 19f07229 1b7f906d 1d25d5bf 27ae7bc0 2898f4eb 298ad009 33eba5fe
            4e584053 507a06e0 5d7a8fc1 64d507bc 66b9980b 6ab1d7be 6bef150f 72ccbedc 72cef991
            72eb57d4 7b44a8f8 86f78804 8b4bf776 944bef15 a770290a b0b24475 b565c5d5 b8945421
            c56c6774 cd3ebf2b d1565274 d2050877 d39513ad d6e54e1f e0072642 e196a943 f184ee35
            f22a671d f28dd52c ff065b6e
        """,
        "common": """
            0fd49b6d 2224072c 509b91fa 7acf0cd9
        """,
    },
    "sharded-state-dict-hook": {
        "paths": """
            torch/distributed/fsdp/fully_sharded_data_parallel.py
        """,
        "marks": """
            44ef6966+72103248+ee7a49ca
        """,
        "lines": """
            09607f73 197446c7 20fa0cd5 28b0e4a2 2e7f63e2 2e8ca8b8 37c6c99d 3dcd3f85 420f6ca6
            424629cc 44ef6966 4711a879 486ccae6 49137773 5bbe41bf 5bc10b11 5d891c76 5e1bbbb8
            647ee85c 67cb7b9a 69fed0a7 6a5f1087 72103248 76b5c5d2 886bb7f1 89860ab7 901f57bd
            9374af91 955322e2 9c5ec25f a3cd7ede a4dde970 a6f28692 a6f5aa6e ae2b03fe afa99be9
            afcf8d02 b46b3a66 bb032add bf9bbac8 c1a786b6 c7d83b22 ce504acd cee1ccb3 dc251048
            df1e03a7 e388c45a e4592e6f ee7a49ca f02dc46b f5e8af2f f5fbbef1 f7e03804 fd14170d
        """,
        "common": """
            0c6f545e 19263891 207bcc27 7169e13f a834b6b0 ec53764d
        """,
    },
    "uneven-all-gather-extensions": {
        "paths": """
            torch/distributed/_composable/fsdp/_fsdp_param.py
        """,
        "marks": """
            64d1e527+747c24a1+88240341 747c24a1+88240341+c3cea09e
        """,
        "lines": """
            079e0f0e 21448c9f 23ed4176 2b40f45b 3ebd362d 42ba951a 4362dd73 476fc1b3 62e9638e
            64d1e527 69f85c30 6f08f0f3 747c24a1 76221f90 7c079058 88240341 88c8c6a6 8a7ab5c1
            8b9a3178 9f7e275e af659a8f b1ca7460 b6437c1d b9c4a624 bb58623d c3cea09e cb759664
            eb8c437a f39dddc4 f3d4abbc f44f760c
        """,
        "common": """
            00c43794 1f62f18a 52f2a51d 8d92c78b e0541d7c
        """,
    },
}
